#include "wire/compression.hpp"

#include "error.hpp"

#include <lz4.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>

namespace datahub::emulator {
namespace {

constexpr int fastest_level = 1;
constexpr size_t failed = SIZE_MAX;

// Each returns the number of bytes put at the start of `out`, or `failed`.
size_t run_zlib(bool packing, std::string_view in, std::string &out)
{
    uLongf size = out.size();
    auto *to = reinterpret_cast<Bytef *>(out.data());
    const auto *from = reinterpret_cast<const Bytef *>(in.data());
    const int result = packing ? compress2(to, &size, from, in.size(), fastest_level)
                               : uncompress(to, &size, from, in.size());
    return result == Z_OK ? size : failed;
}

size_t run_lz4(bool packing, std::string_view in, std::string &out)
{
    const int size = (packing ? LZ4_compress_default : LZ4_decompress_safe)(
        in.data(), out.data(), static_cast<int>(in.size()), static_cast<int>(out.size()));
    return size < int{packing} ? failed : size;
}

size_t run_zstd(bool packing, std::string_view in, std::string &out)
{
    const size_t size =
        packing ? ZSTD_compress(out.data(), out.size(), in.data(), in.size(), fastest_level)
                : ZSTD_decompress(out.data(), out.size(), in.data(), in.size());
    return ZSTD_isError(size) ? failed : size;
}

size_t run(Codec codec, bool packing, std::string_view in, std::string &out)
{
    switch (codec) {
    case Codec::zlib:
        return run_zlib(packing, in, out);
    case Codec::lz4:
        return run_lz4(packing, in, out);
    case Codec::zstd:
        return run_zstd(packing, in, out);
    default:
        return in.copy(out.data(), out.size()) == in.size() ? in.size() : failed;
    }
}

} // namespace

std::optional<Codec> find_codec(std::string_view name)
{
    if (name == "none")
        return Codec::none;
    if (name == "zlib" || name == "deflate")
        return Codec::zlib;
    if (name == "lz4")
        return Codec::lz4;
    if (name == "zstd")
        return Codec::zstd;
    return std::nullopt;
}

std::string compress(Codec codec, std::string_view raw)
{
    // Above the worst case of every codec.
    std::string packed(raw.size() + raw.size() / 128 + 128, '\0');
    const size_t size = run(codec, true, raw, packed);
    if (size == failed)
        throw ApiError("InternalServerError", "Compression failed.");
    return packed.substr(0, size);
}

std::string decompress(Codec codec, std::string_view packed, size_t raw_size)
{
    std::string raw(raw_size, '\0');
    if (run(codec, false, packed, raw) != raw_size)
        invalid_parameter("The data does not decompress to its stated size.");
    return raw;
}

Body encode_body(std::string raw, const std::string &encoding)
{
    const Codec codec = find_codec(encoding).value_or(Codec::none);
    if (codec == Codec::none || raw.empty())
        return {std::move(raw)};
    return {compress(codec, raw), encoding, raw.size()};
}

} // namespace datahub::emulator
