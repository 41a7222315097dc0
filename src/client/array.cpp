#include "datahub_fdw/client/array.hpp"

#include <array>
#include <bit>
#include <chrono>
#include <mutex>
#include <new>

#include "datahub_fdw/client/limits.hpp"

namespace datahub::client {

namespace {

// malloc recycles smaller blocks well enough.
constexpr size_t smallest_spare = 32 * limits::kilobyte;
// This is enough for the pages that a sync releases at once.
constexpr size_t most_spare_bytes = 80 * limits::megabyte;
constexpr std::chrono::seconds longest_unused{2};

// Trivially destructible, so that pages may be released while the process exits.
struct Spares {
    std::mutex mutex;
    std::array<std::span<std::byte>, 640> blocks; // oldest first
    size_t count = 0;
    size_t bytes = 0;
    std::chrono::steady_clock::time_point last_released;

    std::span<std::byte> remove(size_t index)
    {
        const std::span<std::byte> block = blocks[index];
        std::copy(blocks.begin() + index + 1, blocks.begin() + count, blocks.begin() + index);
        --count;
        bytes -= block.size();
        return block;
    }

    void clear()
    {
        while (count > 0)
            ::operator delete(remove(count - 1).data());
    }
};

constinit Spares spares;

// Eight sizes to each doubling, so that similar pages ask for equal blocks and little is wasted.
size_t round_up(size_t bytes)
{
    const size_t step = std::bit_floor(bytes) / 8;
    return (bytes + step - 1) / step * step;
}

} // namespace

std::span<std::byte> acquire_block(size_t bytes)
{
    if (bytes >= smallest_spare) {
        bytes = round_up(bytes);
        const std::lock_guard lock(spares.mutex);
        for (size_t i = spares.count; i-- > 0;) {
            if (spares.blocks[i].size() == bytes)
                return spares.remove(i);
        }
    }
    return {static_cast<std::byte *>(::operator new(bytes)), bytes};
}

void release_block(std::span<std::byte> block) noexcept
{
    if (block.size() < smallest_spare || block.size() > most_spare_bytes / 4) {
        ::operator delete(block.data());
        return;
    }
    const std::lock_guard lock(spares.mutex);
    while (spares.count == spares.blocks.size() || spares.bytes + block.size() > most_spare_bytes)
        ::operator delete(spares.remove(0).data());
    spares.blocks[spares.count++] = block;
    spares.bytes += block.size();
    spares.last_released = std::chrono::steady_clock::now();
}

void free_spare_blocks() noexcept
{
    const std::lock_guard lock(spares.mutex);
    spares.clear();
}

void free_spare_blocks_if_unused() noexcept
{
    const std::lock_guard lock(spares.mutex);
    if (std::chrono::steady_clock::now() - spares.last_released > longest_unused)
        spares.clear();
}

} // namespace datahub::client
