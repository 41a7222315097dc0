// What a record says happened, in terms that are the same for every format.
#pragma once

#include <algorithm>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "datahub_fdw/client/codec/json_parser.hpp"
#include "datahub_fdw/client/page.hpp"
#include "datahub_fdw/value/wire_type.hpp"

namespace datahub::sync {

using client::DecodeError;
using client::JsonParser;
using client::JsonValue;
using value::WireType;
namespace message_limits = client::message_limits;

struct UpstreamColumn {
    std::string name; // untrusted bytes
    WireType type{};
    // It is the topic's field of the same number. A sync reads such a column only through the
    // foreign table's, since privileges rest on those.
    bool is_field = false;

    bool operator==(const UpstreamColumn &) const = default;
};

enum class Operation : uint8_t {
    Insert,      // has `after`
    Update,      // has `after`, and `before` if the producer sends it, perhaps in part
    Delete,      // has `before`
    BeforeImage, // half of an update, which the merge pairs with the other half
    AfterImage,
    Truncate, // these three have no image
    Drop,
    Rename,
    Invalid, // the record is bad, and DecodedPage::error_of() says why
};

constexpr bool has_before(Operation operation)
{
    return operation != Operation::Insert && operation != Operation::AfterImage;
}
constexpr bool has_after(Operation operation)
{
    return operation != Operation::Delete && operation != Operation::BeforeImage;
}

// The upstream table of an event. Decoders share one object among the events that agree on it.
// Its names are untrusted bytes, and are empty where the stream does not give them.
//
// It never changes once its page is decoded. When a table's columns, types or key change, its
// events get a new object.
struct SourceTable : std::enable_shared_from_this<SourceTable> {
    std::string database;
    std::string name;
    // All that the decoder has met in this table, so some may since have been dropped.
    std::vector<UpstreamColumn> columns;
    // Unset if the stream does not say, and empty if the table has none.
    std::optional<std::vector<std::string>> key;
    // The columns that tell its rows apart: those of that key, or else of the target's.
    std::vector<size_t> key_columns;

    bool has_field(size_t field) const { return field < columns.size() && columns[field].is_field; }
    bool has_name_of(const SourceTable &other) const
    {
        return this == &other || (name == other.name && database == other.database);
    }
};

// To code that does not ask, an unchanged value looks like NULL.
inline constexpr client::Cell unchanged_cell{{}, std::numeric_limits<uint32_t>::max()};

inline bool is_unchanged(const client::Cell &cell)
{
    return cell.is_null() && cell.size == unchanged_cell.size;
}

// A row before or after a change. Each value is present, NULL or unchanged.
//
// There is a cell for each column of the table or, if the row has few of those, for each that it
// has. In a flat format they are the record's own.
class Image {
public:
    Image() = default;
    Image(std::span<const client::Cell> cells) : cells_(cells.data()), size_(cells.size()) {}
    // The cells are followed in memory by the numbers of their columns, in ascending order.
    static Image sparse(std::span<const client::Cell> cells)
    {
        Image image(cells);
        image.is_sparse_ = true;
        return image;
    }

    bool empty() const { return size_ == 0; }
    std::span<const client::Cell> cells() const { return {cells_, size_}; }
    size_t column_at(size_t cell) const { return is_sparse_ ? columns()[cell] : cell; }

    const client::Cell &operator[](size_t column) const
    {
        if (!is_sparse_)
            return column < size_ ? cells_[column] : unchanged_cell;
        const auto found = std::ranges::lower_bound(columns(), column);
        return found != columns().end() && *found == column ? cells_[found - columns().begin()]
                                                            : unchanged_cell;
    }

    bool is_same(const Image &other) const { return cells_ == other.cells_; }

private:
    std::span<const uint32_t> columns() const
    {
        return {reinterpret_cast<const uint32_t *>(cells_ + size_), size_};
    }

    const client::Cell *cells_ = nullptr;
    uint32_t size_ = 0;
    bool is_sparse_ = false;
};

struct Event {
    static constexpr int64_t no_time = std::numeric_limits<int64_t>::min();

    Operation operation;
    const SourceTable *table; // never null
    int64_t time = no_time;   // of the upstream change, in microseconds since 1970
    Image before{};
    Image after{};
    // So many of the table's columns had been met by then.
    uint32_t known_columns = UINT32_MAX;
    // If not, only the key of `before` can be believed. The rest may be filler.
    bool before_is_whole = true;

    Image row() const { return after.empty() ? before : after; }
};

} // namespace datahub::sync
