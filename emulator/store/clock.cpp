#include "store/clock.hpp"

#include <chrono>
#include <ctime>

namespace datahub::emulator {
namespace {

// The program never calls setlocale, so the names are English.
constexpr const char *date_format = "%a, %d %b %Y %H:%M:%S GMT";

} // namespace

int64_t Clock::machine_time()
{
    using namespace std::chrono;
    return duration_cast<milliseconds>(system_clock::now().time_since_epoch()).count();
}

void Clock::set(int64_t time, bool frozen)
{
    frozen_ = frozen;
    shift_ = frozen ? time : time - machine_time();
}

std::string http_date(int64_t time)
{
    const time_t seconds = time / 1000;
    tm parts{};
    char text[64];
    return {text, strftime(text, sizeof text, date_format, gmtime_r(&seconds, &parts))};
}

std::optional<int64_t> parse_http_date(const std::string &text)
{
    tm parts{};
    const char *end = strptime(text.c_str(), date_format, &parts);
    if (!end || *end)
        return std::nullopt;
    return int64_t{timegm(&parts)} * 1000;
}

} // namespace datahub::emulator
