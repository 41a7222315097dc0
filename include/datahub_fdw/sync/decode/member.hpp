// The columns of an upstream table, as a JSON message describes them.
//
// A decoder leaves each value as the message spells it: a string is a Text cell, true and false are
// Boolean cells, and a number, object or array is a Text cell with is_json set. MemberReader turns
// a cell into a Datum, by the member's type.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace datahub::sync {

struct MemberType {
    enum class Kind : uint8_t {
        Undeclared,
        Schemaless, // undeclared, and a string may be a decimal in base64, as Debezium writes it

        // These are written as PostgreSQL reads them.
        Boolean,
        Integer,
        Decimal,
        Real,
        Text,
        Json,
        Date,
        Timestamp,
        TimestampTz,
        Interval, // also a time of day, which in MySQL can be negative or exceed 24 hours

        Bytes,
        Bit,           // a decimal number of `scale` bits
        EnumIndex,     // counts `labels` from 1
        SetMask,       // has a bit for each of `labels`
        MysqlGeometry, // bytes: a little-endian SRID, then WKB
        Instant,       // text, or seconds since 1970 with a fraction

        // In the first three, a tick is a second divided by 10 to the power of `scale`.
        InstantTicks,
        TimestampTicks, // a wall-clock time, counted as if in UTC
        IntervalTicks,
        Days,
        IsoDate, // these three end in "Z", but have no zone
        IsoTime,
        IsoTimestamp,
        ScaledDecimal,   // base64 of a big-endian integer, with `scale`; or a number
        VariableDecimal, // {"scale": n, "value": base64}
        PackedBits,      // base64 of `scale` bits, little-endian
        Geometry,        // {"wkb": base64, "srid": n}
    };
    // How the format writes bytes in a string.
    enum class Binary : uint8_t { Unknown, Base64, Latin1 };

    Kind kind = Kind::Undeclared;
    Binary binary = Binary::Unknown;
    uint8_t dimensions = 0; // above 0, a value is a JSON array, and the rest describes its elements
    int32_t scale = 0;
    std::vector<std::string> labels{};

    bool operator==(const MemberType &) const = default;
};

struct Member {
    std::string name; // untrusted bytes
    MemberType type{};

    bool operator==(const Member &) const = default;
};

// What a string means in a Schemaless member that fills a numeric column.
enum class DecimalEncoding { Text, Base64 };

} // namespace datahub::sync
