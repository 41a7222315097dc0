// Where the values of a record on the wire go among its cells.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "datahub_fdw/client/topic.hpp"

namespace datahub::client {

struct Column {
    FieldType type = FieldType::String; // in this version
    bool nullable = true;
    uint32_t cell = 0;
};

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

} // namespace datahub::client
