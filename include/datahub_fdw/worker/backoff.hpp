// Pauses between attempts.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdlib>

namespace datahub::worker {

using Clock = std::chrono::steady_clock;

class Backoff {
public:
    // The jitter keeps syncs that failed together from coming back together.
    std::chrono::milliseconds next()
    {
        const std::chrono::milliseconds half = ceiling_ / 2;
        ceiling_ = std::min(ceiling_ * 2, cap);
        return half + std::chrono::milliseconds(random() % half.count());
    }

private:
    // Nothing tells us when a partition or a privilege arrives, so this is how late we may notice.
    static constexpr std::chrono::milliseconds cap{10'000};

    std::chrono::milliseconds ceiling_{250};
};

} // namespace datahub::worker
