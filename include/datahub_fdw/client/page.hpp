// Decoded records. Everything here points into its Page, and lives as long as that does.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "datahub_fdw/client/topic.hpp"

namespace datahub::client {

// JSON and protobuf give only Null and Text. Batches give Integer (TIMESTAMP too), Boolean, Float
// and Double, and Text for the rest. With schema versions the kind can vary within a field.
enum class CellKind : uint8_t { Null, Text, Integer, Boolean, Float, Double };

struct Cell {
    union {
        const char *data = nullptr; // Text: unvalidated bytes, with no terminator
        int64_t integer;            // Integer, and Boolean as 0 or 1
        double real;                // Float and Double
    };
    uint32_t size = 0;
    CellKind kind = CellKind::Null;
    bool is_json = false; // Text from a change message: a number, object or array, not a string

    bool is_null() const { return kind == CellKind::Null; }
    std::string_view text() const { return {data, size}; }

    static Cell of_text(std::string_view text)
    {
        Cell cell;
        cell.data = text.data();
        cell.size = static_cast<uint32_t>(text.size());
        cell.kind = CellKind::Text;
        return cell;
    }
    static Cell of_integer(int64_t value, CellKind kind = CellKind::Integer)
    {
        Cell cell;
        cell.integer = value;
        cell.kind = kind;
        return cell;
    }
    static Cell of_real(double value, CellKind kind = CellKind::Double)
    {
        Cell cell;
        cell.real = value;
        cell.kind = kind;
        return cell;
    }
};
static_assert(sizeof(Cell) == 16);

inline constexpr Cell null_cell{};

// Any cell as the JSON format would spell it: "true", the shortest digits that read back as the
// same float, "NaN", "-Infinity". Empty for Null. The result may point into `scratch`.
using CellScratch = std::array<char, 32>;
std::string_view cell_text(const Cell &cell, CellScratch &scratch);

struct Attribute {
    std::string_view key; // unvalidated bytes, like Text
    std::string_view value;
};

// A batch that arrived intact but does not parse. Reading it again would give the same bytes.
struct UnreadableBatch {
    std::string reason;     // a sentence, fit for an error's detail
    std::string_view bytes; // the whole batch, with its header
};

struct Record {
    int64_t sequence = 0;
    int64_t system_time = 0;
    uint32_t batch_index = 0; // counts the records that share the sequence
    // No later record has this sequence. When in doubt, at the end of a page, it is false;
    // ReadOptions::mark_sequence_ends makes it exact.
    bool ends_sequence = false;
    std::span<const Cell> cells;
    std::span<const Attribute> attributes;
    // If this is set, the record stands for a whole batch, and its Null cells mean nothing.
    const UnreadableBatch *unreadable = nullptr;

    // `field` indexes the Page's schema. A BLOB's payload is field 0, as raw bytes.
    const Cell &cell(size_t field) const { return field < cells.size() ? cells[field] : null_cell; }

    Position position() const { return {sequence, batch_index}; }
    Position next_position() const
    {
        return ends_sequence ? Position{sequence + 1, 0} : Position{sequence, batch_index + 1};
    }
};

// Consecutive records of one shard. It may outlive its feed and its reader.
class Page {
public:
    int shard = 0;
    // Begins with the fields of the Topic that the reader was given, at the same indexes. Pages
    // carry the same pointer until the topic gains a field.
    std::shared_ptr<const Schema> schema;
    // The format version of the last batch, if the page was read in the batch format.
    std::optional<int> batch_version;

    std::span<const Record> records() const { return records_; }
    // The memory that the page holds.
    size_t bytes() const { return bytes_; }

protected:
    std::span<const Record> records_;
    size_t bytes_ = 0;
};

using PagePtr = std::shared_ptr<const Page>;

} // namespace datahub::client
