// Undoes a producer's encoding of a value. Written in PostgreSQL's style: call these inside
// pg::call.
//
// Results point into the cell or into CurrentMemoryContext. Texts are unvalidated UTF-8.
#pragma once

#include "datahub_fdw/sync/convert/member_options.hpp"

namespace datahub::sync {

// The type that a value is read for. It matters where a value can be read in several ways: a BIT is
// a number or a bit string, and a number with no declared type may be a time.
struct WantedType {
    Oid type; // never a domain
    int32 typmod;
    char category;

    static WantedType of(Oid type, int32 typmod);
};

// A value as PostgreSQL's input functions read it.
struct PlainValue {
    enum class Form : uint8_t { String, Number, Boolean, Json, Bytes, Instant };

    Form form;
    std::string_view text{};
    int64 microseconds = 0; // since 1970; an Instant has these instead of a text
};

// The cell is not NULL.
PlainValue decode_value(const MemberType &type, const client::Cell &cell,
                        const MemberOptions &options, const WantedType &wanted);

// Gives bytes in bytea's hex format, and an instant in the session's time zone.
std::string_view text_of(const PlainValue &value);

struct NamedCell {
    std::string_view name;
    client::Cell cell;
};

// The elements or members in a cell that is a JSON array or object.
std::span<const NamedCell> parts_of(const client::Cell &cell);

inline bool is_json_array(const client::Cell &cell)
{
    return cell.is_json && cell.text().starts_with('[');
}

inline bool is_json_object(const client::Cell &cell)
{
    return cell.is_json && cell.text().starts_with('{');
}

bool is_valid_json(std::string_view text);

} // namespace datahub::sync
