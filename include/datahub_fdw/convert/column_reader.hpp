// From a record to the Datum of one column. Scans and syncs share it.
#pragma once

#include <optional>
#include <string>

#include "datahub_fdw/client/page.hpp"
#include "datahub_fdw/convert/conversion.hpp"
#include "datahub_fdw/source/source.hpp"

namespace datahub::convert {

// Trivially copyable. What it caches lives in the memory context that was current during bind(),
// which the caller keeps alive.
class ColumnReader {
public:
    // `type` need not be the column's own. Empty if there is no conversion to it.
    // Throws if the topic has no field for the column.
    static std::optional<ColumnReader> bind(const Source &source, const SourceColumn &column,
                                            const client::Topic &topic, Oid type, int32 typmod);

    // Converts to the column's own type, and throws if there is no such conversion.
    static ColumnReader bind(const Source &source, const SourceColumn &column,
                             const client::Topic &topic);

    // The index of the cell that is read, for ReadOptions::wanted_fields.
    std::optional<size_t> field() const
    {
        return reads_cell() ? std::optional(field_) : std::nullopt;
    }

    // Call it inside pg::call. Allocates in CurrentMemoryContext, and fails by ereport. Applies the
    // typmod, and checks a domain's constraints, even for NULL.
    Datum read(const client::Page &page, const client::Record &record, bool *isnull) const
    {
        if (reads_cell())
            return conversion_->read(record.cell(field_), isnull);
        const Datum value = read_metadata(page, record);
        *isnull = false;
        if (conversion_->domain != InvalidOid)
            check_domain(*conversion_, value, false);
        return value;
    }

    // From now on, warns if a value is changed by its conversion. See key_check.hpp.
    void watch_as_key() const;

private:
    ColumnReader(Origin origin, size_t field, Conversion *conversion)
        : origin_(origin), field_(field), conversion_(conversion)
    {
    }

    bool reads_cell() const { return origin_ == Origin::Field || origin_ == Origin::Data; }
    Datum read_metadata(const client::Page &page, const client::Record &record) const;

    Origin origin_;
    size_t field_;
    Conversion *conversion_;
};

// The index of the column's cell in the topic's records.
// Throws an error that lists the fields if there is none.
size_t find_field(const Source &source, const SourceColumn &column, const client::Topic &topic);

// What the column's values are on the wire. Throws as find_field does.
CellFormat cell_format(const Source &source, const SourceColumn &column,
                       const client::Topic &topic);

// For errors: topic "shop.orders", shard 2, sequence 41, and the batch index unless it is 0.
std::string describe_record(const client::TopicRef &topic, int shard, const client::Record &record);

} // namespace datahub::convert
