// The codecs of HTTP bodies and of batches: raw LZ4 blocks, zstd frames and zlib streams.
#pragma once

#include <optional>
#include <string_view>

#include "datahub_fdw/client/array.hpp"
#include "datahub_fdw/client/topic.hpp"

namespace datahub::client {

// The name in Accept-Encoding and Content-Encoding.
const char *encoding_name(Compression codec);
// Throws BadReply for an unknown one.
Compression parse_encoding(std::string_view name);

Bytes compress(Compression codec, std::string_view input);

// Throws TooLarge past `max_size`, and BadReply if the input is corrupt or not of `raw_size`.
// Only LZ4 needs `raw_size`.
Bytes decompress(Compression codec, std::string_view input, std::optional<size_t> raw_size,
                 size_t max_size);

} // namespace datahub::client
