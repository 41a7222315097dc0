// The properties that say how to read the members of JSON messages.
#pragma once

#include "datahub_fdw/convert/conversion.hpp"
#include "datahub_fdw/source/source.hpp"
#include "datahub_fdw/sync/decode/event.hpp"

namespace datahub::sync {

struct MemberOptions {
    // The sync's rules for values. The field type and the unit in it are ignored.
    convert::CellFormat values{client::FieldType::String};
    // These two apply where the message declares no type.
    std::optional<TimestampUnit> timestamp_unit{};
    std::optional<DecimalEncoding> decimal_encoding{};
};

} // namespace datahub::sync
