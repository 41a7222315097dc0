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
    // A new partition or privilege is not announced, so a sync may notice it this late.
    static constexpr std::chrono::milliseconds cap{10'000};

    std::chrono::milliseconds ceiling_{250};
};

} // namespace datahub::worker
