#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace datahub::emulator {

// The service's time in milliseconds since 1970: the machine's, unless moved or stopped.
class Clock {
public:
    static int64_t machine_time();

    int64_t now() const { return frozen_ ? shift_ : machine_time() + shift_; }
    bool frozen() const { return frozen_; }
    void set(int64_t time, bool frozen);

private:
    int64_t shift_ = 0;
    bool frozen_ = false;
};

std::string http_date(int64_t time);
std::optional<int64_t> parse_http_date(const std::string &text);

} // namespace datahub::emulator
