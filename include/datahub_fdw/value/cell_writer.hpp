// From the Datum of one column to what a record carries: the reverse of Converter.
#pragma once

#include "datahub_fdw/client/page.hpp"
#include "datahub_fdw/pg/postgres.hpp"
#include "datahub_fdw/value/wire_type.hpp"

namespace datahub::value {

// Call its functions inside pg::call, with a value that is not NULL. Their results are in UTF-8,
// and live in the value or in CurrentMemoryContext.
class CellWriter {
public:
    // `to` is that of a field, which can be converted to the type.
    CellWriter(const WireType &to, const ValueOptions &options, Oid type);

    client::FieldType field_type() const { return field_; }

    // Returns the value as DataHub's JSON format writes it.
    std::string_view cell(Datum value);
    int shard(Datum value);
    std::span<const client::Attribute> attributes(Datum value);

private:
    // In the database's encoding.
    std::string_view text(Datum value);
    int64 integer(Datum value);
    int64 ticks(Datum timestamptz) const;
    Datum parse(PGFunction input, Datum value);

    client::FieldType field_;
    int64 microseconds_per_tick_;
    bool is_payload_;
    std::optional<BinaryEncoding> binary_encoding_;
    Oid type_; // never a domain
    FmgrInfo output_{};
};

// While it lives, output functions write what any reader can parse, whatever the session's styles.
class PortableOutput {
public:
    PortableOutput();
    ~PortableOutput();
    PortableOutput(const PortableOutput &) = delete;
    PortableOutput &operator=(const PortableOutput &) = delete;

private:
    int date_style_;
    int interval_style_;
    int float_digits_;
};

} // namespace datahub::value
