#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace datahub::emulator {

// Numbered as in a batch's flags.
enum class Codec : uint8_t { none, zlib, lz4, zstd };

std::optional<Codec> find_codec(std::string_view name);
std::string compress(Codec codec, std::string_view raw);
// Throws unless the result has exactly `raw_size` bytes, which the caller has bounded.
std::string decompress(Codec codec, std::string_view packed, size_t raw_size);

// An HTTP body as it goes out.
struct Body {
    std::string bytes;
    std::string encoding{}; // empty if not compressed
    size_t raw_size = 0;
};

// `encoding` is empty or a name that find_codec knows.
Body encode_body(std::string raw, const std::string &encoding);

} // namespace datahub::emulator
