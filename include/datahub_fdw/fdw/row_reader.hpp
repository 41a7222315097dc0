// From a record to a row of the foreign table.
#pragma once

#include "datahub_fdw/client/prefetcher.hpp"
#include "datahub_fdw/source/column_reader.hpp"

namespace datahub::fdw {

class RowReader {
public:
    // Checks every column against the topic, but reads only those in `used`. The source, and the
    // memory context that is current, must outlive the reader.
    RowReader(const Source &source, const client::Topic &topic, std::span<const AttrNumber> used);

    // For ReadOptions::wanted_fields.
    const std::vector<bool> &wanted_fields() const { return wanted_fields_; }

    // Sets the used columns, in CurrentMemoryContext. An error or a warning names the record and
    // the column. A column draws each kind of warning once.
    void read(const client::Page &page, const client::Record &record, Datum *values,
              bool *nulls) const;

private:
    struct Column {
        ColumnReader reader;
        int index;
        const std::string *name;
        mutable unsigned doubts = 0; // a bit for each that has drawn its warning
    };
    class Place;

    const client::TopicRef *topic_;
    std::vector<Column> columns_;
    std::vector<bool> wanted_fields_;
    client::Prefetcher prefetcher_;
};

} // namespace datahub::fdw
