// A Page together with the memory behind it, as the decoders fill it.
#pragma once

#include <cstdint>
#include <forward_list>
#include <map>
#include <memory>
#include <vector>

#include "datahub_fdw/client/array.hpp"
#include "datahub_fdw/client/page.hpp"
#include "datahub_fdw/client/topic.hpp"

namespace datahub::client {

struct Column {
    FieldType type = FieldType::String; // in this version
    bool nullable = true;
    uint32_t cell = 0;
};

// Where the values of a record on the wire go among its cells.
struct CellMap {
    static constexpr int blob_version = -1;

    // Cells are numbered by `base`, and then by the topic's other fields.
    CellMap(const Topic &topic, std::shared_ptr<const Schema> base,
            const std::vector<bool> &wanted = {});

    // How many values a record may have in the formats that name no version. Throws Unsupported
    // if the versions disagree on their order.
    size_t positional_values() const;

    bool blob = false;
    // The schema was just fetched again, so rows that fit no part of it are malformed.
    bool confirmed = false;
    std::shared_ptr<const Schema> schema;
    std::map<int, std::vector<Column>> versions;
    size_t width = 0; // cells that a record keeps: up to the last one wanted
};

// Whatever would take it past `max_bytes` throws TooLarge.
class PageBuffer : public Page {
public:
    PageBuffer(const CellMap &cell_map, size_t max_bytes);

    size_t width() const { return width_; }
    size_t count() const { return all_.size(); }
    void check_room(size_t bytes) const;

    // Keeps the bytes, at the same address, for cells to point into.
    std::string_view keep(Bytes bytes);
    // A hint, which may come from the wire.
    void expect(size_t records);

    // Adds a record, and returns its width() cells, all Null. They move at the next call.
    Cell *begin_record()
    {
        use(record_bytes());
        all_.push_back({});
        first_attributes_.push_back(static_cast<uint32_t>(attributes_.size()));
        return std::uninitialized_fill_n(cells_.extend(width_), width_, Cell{}) - width_;
    }
    void add_attribute(std::string_view key, std::string_view value);
    // Adds one record that stands for a batch, which the page must already keep.
    void add_unreadable(std::string reason, std::string_view batch);
    // Takes back the last records.
    void truncate(size_t records);

    // All that were added, for the decoder and the feed to number.
    std::span<Record> all() const { return all_.span(); }
    // After the last record: checks them, and points them at their cells and attributes.
    void seal();
    // Shows the caller only these, which are among all().
    void select(std::span<const Record> records) { records_ = records; }

    // What the records take up, as against bytes(), which includes spare capacity.
    size_t used() const { return used_; }

private:
    size_t record_bytes() const
    {
        return sizeof(Record) + sizeof(uint32_t) + width_ * sizeof(Cell);
    }
    size_t room() const { return max_bytes_ - used_; }
    void use(size_t bytes)
    {
        if (bytes > room())
            fail_too_large(bytes);
        used_ += bytes;
    }
    [[noreturn]] void fail_too_large(size_t bytes) const;

    size_t width_;
    size_t max_bytes_;
    size_t used_ = 0;
    std::vector<Bytes> bodies_;
    std::forward_list<UnreadableBatch> unreadable_;
    Array<Record> all_;
    Array<Cell> cells_;
    Array<Attribute> attributes_;
    Array<uint32_t> first_attributes_; // by record
};

} // namespace datahub::client
