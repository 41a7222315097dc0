// The parts of the batch format that its decoder and its encoder share.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "datahub_fdw/client/error.hpp"

namespace datahub::client::batch {

inline constexpr size_t v0_header_bytes = 26;
inline constexpr size_t v0_row_header_bytes = 16;
inline constexpr size_t v1_header_bytes = 40; // has the number of fields
inline constexpr uint16_t avro_encoding = 2;
inline constexpr size_t slot_bytes = 8;
inline constexpr uint64_t inline_flag = 0x80; // in the last byte of a string's slot

// The low two bits of the flags.
enum Codec : uint16_t { None, Zlib, Lz4, ZstdOrZlib };

constexpr size_t bitmap_bytes(size_t fields)
{
    return (fields + 63) / 64 * 8;
}

// Converts between the host's byte order and the format's.
template <class T>
T little_endian(T value)
{
    if constexpr (std::endian::native == std::endian::big) {
        auto *bytes = reinterpret_cast<char *>(&value);
        std::reverse(bytes, bytes + sizeof value);
    }
    return value;
}

[[noreturn]] inline void fail_sizes()
{
    fail_reply("has a batch that contradicts its own sizes",
               "The sizes and counts in the batch do not match its contents.");
}

// Part of `bytes`, which must lie within it.
inline std::string_view slice(std::string_view bytes, size_t offset, size_t size)
{
    if (offset > bytes.size() || size > bytes.size() - offset)
        fail_sizes();
    return {bytes.data() + offset, size};
}

template <class T>
T load(std::string_view bytes, size_t offset = 0)
{
    T value;
    std::memcpy(&value, slice(bytes, offset, sizeof value).data(), sizeof value);
    return little_endian(value);
}

} // namespace datahub::client::batch
