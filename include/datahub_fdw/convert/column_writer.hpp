// From the Datum of one column to what a record carries: the reverse of ColumnReader.
#pragma once

#include "datahub_fdw/convert/column_reader.hpp"

namespace datahub::convert {

// Call its functions inside pg::call, with a value that is not NULL. Their results are in UTF-8,
// and live in the value or in CurrentMemoryContext.
class ColumnWriter {
public:
    // A column can be written to whatever it could be read from; otherwise this throws.
    ColumnWriter(const Source &source, const SourceColumn &column, const client::Topic &topic);

    client::FieldType field_type() const { return format_.type; }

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

    CellFormat format_;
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

} // namespace datahub::convert
