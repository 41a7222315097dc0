// The values of the property start_at.
#pragma once

#include "datahub_fdw/pg/error.hpp"

extern "C" {
#include "datatype/timestamp.h"
}

namespace datahub::sync {

inline constexpr int64 milliseconds_per_day = int64{SECS_PER_DAY} * 1000;

struct StartAt {
    enum class Kind { Oldest, Latest, Time, Subscription };
    Kind kind = Kind::Oldest;
    int64 time = 0;             // milliseconds since 1970
    std::string subscription{}; // parse_start_at() leaves it empty; see with_subscription()
};

// A time with no zone is taken in the current TimeZone.
StartAt parse_start_at(const std::string &text);
StartAt start_at_time(TimestampTz time);

// For a time or a zone. Throws, since PostgreSQL would take such a sign for part of a zone's name.
void refuse_full_width_sign(const std::string &text);

} // namespace datahub::sync
