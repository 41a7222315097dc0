#pragma once

#include "store/schema.hpp"

#include <deque>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace datahub::emulator {

using Cell = std::optional<std::string_view>;

// The content of a record, with values in DataHub's text form. Every format passes through it.
class Row {
public:
    std::vector<Cell> cells;
    std::vector<std::pair<std::string_view, std::string_view>> attributes;
    // The first record of a written batch keeps the batch's bytes.
    std::string_view batch;

    // A batch that does not parse is stored as one record with no cells.
    bool is_malformed_batch() const { return cells.empty() && !batch.empty(); }
    void clear();
    // For text that is in no buffer: the view holds until clear().
    std::string_view keep(std::string text);
    // NULL past the last cell, as for a field appended since.
    Cell cell(size_t index) const { return index < cells.size() ? cells[index] : std::nullopt; }
    void check(const Schema &schema) const;

    // Rows are stored as fields 8 and 9 of a protobuf record, so the usual read is a copy.
    void pack(std::string &out) const;
    void unpack(std::string_view record);
    static bool has_batch(std::string_view packed);

private:
    std::deque<std::string> kept_;
};

} // namespace datahub::emulator
