// A page was decoded on another core, and waiting for its memory costs as much as converting it.
#pragma once

#include <algorithm>
#include <vector>

#include "datahub_fdw/client/page.hpp"

namespace datahub::client {

// Starts loading into the cache the fields that will be read a few records from now.
class Prefetcher {
public:
    explicit Prefetcher(std::vector<size_t> fields = {})
    {
        // Neighbours share cache lines.
        constexpr size_t cells_per_line = 64 / sizeof(Cell);
        std::ranges::sort(fields);
        for (const size_t field : fields)
            if (fields_.empty() || field >= fields_.back() + cells_per_line ||
                field == fields.back())
                fields_.push_back(field);
    }

    // Each of record, cell and text is fetched in time to tell where the next is.
    // GCC drops a call to it as having no effect, unless it is inlined first.
    [[gnu::always_inline]] void look_past(const Page &page, const Record &current) const
    {
        constexpr size_t distance = 8;
        const auto upcoming = page.records().subspan(&current - page.records().data());
        if (upcoming.size() <= 3 * distance)
            return;
        __builtin_prefetch(&upcoming[3 * distance]);
        for (const size_t field : fields_) {
            __builtin_prefetch(&upcoming[2 * distance].cell(field));
            if (const Cell &cell = upcoming[distance].cell(field); cell.kind == CellKind::Text)
                __builtin_prefetch(cell.data);
        }
    }

private:
    std::vector<size_t> fields_;
};

} // namespace datahub::client
