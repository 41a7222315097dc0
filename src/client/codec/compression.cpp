#include "datahub_fdw/client/codec/compression.hpp"

#include <cassert>
#include <memory>
#include <mutex>
#include <new>

#include <lz4.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include <fmt/core.h>

#include "datahub_fdw/client/error.hpp"
#include "datahub_fdw/client/limits.hpp"
#include "datahub_fdw/client/text.hpp"

namespace datahub::client {

namespace {

// The fastest level of zlib and zstd: publishing should not be held up by them.
constexpr int level = 1;

[[noreturn]] void fail_corrupt(Compression codec)
{
    fail_reply(
        "could not be decompressed",
        fmt::format("The {} data is corrupt, or not of its stated size.", encoding_name(codec)));
}

std::optional<size_t> expand_zstd(std::string_view input, std::span<char> output)
{
    // A context takes longer to make than a small batch takes to decompress.
    // It is not thread_local, because glibc aborts if it has no memory for such a variable.
    static std::mutex mutex;
    static ZSTD_DCtx *context = nullptr;
    const std::lock_guard lock(mutex);
    if (context == nullptr)
        context = ZSTD_createDCtx();
    if (context == nullptr)
        throw std::bad_alloc();
    const size_t size =
        ZSTD_decompressDCtx(context, output.data(), output.size(), input.data(), input.size());
    if (ZSTD_getErrorCode(size) == ZSTD_error_dstSize_tooSmall)
        return std::nullopt;
    if (ZSTD_isError(size) != 0)
        fail_corrupt(Compression::Zstd);
    return size;
}

std::optional<size_t> expand_zlib(std::string_view input, std::span<char> output)
{
    uLongf size = output.size();
    uLong consumed = input.size();
    const int status = uncompress2(reinterpret_cast<Bytef *>(output.data()), &size,
                                   reinterpret_cast<const Bytef *>(input.data()), &consumed);
    if (status == Z_BUF_ERROR)
        return std::nullopt;
    if (status != Z_OK || consumed != input.size())
        fail_corrupt(Compression::Deflate);
    return size;
}

// The size of the result, or nothing if `output` is too small for it.
std::optional<size_t> expand(Compression codec, std::string_view input, std::span<char> output)
{
    if (codec == Compression::Zstd)
        return expand_zstd(input, output);
    if (codec == Compression::Deflate)
        return expand_zlib(input, output);
    const int size =
        LZ4_decompress_safe(input.data(), output.data(), static_cast<int>(input.size()),
                            static_cast<int>(output.size()));
    if (size < 0)
        fail_corrupt(codec);
    return size;
}

Bytes expand_unknown_size(Compression codec, std::string_view input, size_t max_size)
{
    for (size_t room = std::max(input.size() * 4, 4 * limits::kilobyte);; room *= 4) {
        Bytes output;
        output.extend(std::min(room, max_size));
        if (const auto size = expand(codec, input, output.span())) {
            output.truncate(*size);
            return output;
        }
        if (room >= max_size)
            throw TooLarge(max_size + 1, max_size);
    }
}

} // namespace

const char *encoding_name(Compression codec)
{
    assert(codec != Compression::Auto);
    switch (codec) {
    case Compression::Lz4:
        return "lz4";
    case Compression::Zstd:
        return "zstd";
    case Compression::Deflate:
        return "deflate";
    default:
        return "identity";
    }
}

Compression parse_encoding(std::string_view name)
{
    if (name.empty())
        return Compression::None;
    if (equal_ignoring_case(name, "zlib"))
        return Compression::Deflate;
    for (const Compression codec :
         {Compression::None, Compression::Lz4, Compression::Zstd, Compression::Deflate}) {
        if (equal_ignoring_case(name, encoding_name(codec)))
            return codec;
    }
    fail_reply("has an unknown Content-Encoding", fmt::format("It is {}.", excerpt(name, 10)));
}

Bytes compress(Compression codec, std::string_view input)
{
    assert(codec != Compression::Auto);
    const int input_size = static_cast<int>(input.size());
    Bytes output;
    uLongf size = std::max({ZSTD_compressBound(input.size()), size_t{compressBound(input.size())},
                            static_cast<size_t>(LZ4_compressBound(input_size))});
    char *target = output.extend(size);
    bool done = false;
    if (codec == Compression::Lz4) {
        size = LZ4_compress_default(input.data(), target, input_size, static_cast<int>(size));
        done = size > 0;
    } else if (codec == Compression::Zstd) {
        size = ZSTD_compress(target, size, input.data(), input.size(), level);
        done = ZSTD_isError(size) == 0;
    } else {
        done =
            compress2(reinterpret_cast<Bytef *>(target), &size,
                      reinterpret_cast<const Bytef *>(input.data()), input.size(), level) == Z_OK;
    }
    if (!done) // there was room, so nothing else can have failed
        throw std::bad_alloc();
    output.truncate(size);
    return output;
}

Bytes decompress(Compression codec, std::string_view input, std::optional<size_t> raw_size,
                 size_t max_size)
{
    assert(codec != Compression::Auto);
    if (input.empty() || (!raw_size && codec == Compression::Lz4))
        fail_corrupt(codec);
    if (!raw_size)
        return expand_unknown_size(codec, input, max_size);
    if (*raw_size > max_size)
        throw TooLarge(*raw_size, max_size);
    Bytes output;
    output.extend(*raw_size + 1); // never empty, and with room for the JSON parser's terminator
    if (expand(codec, input, output.span()) != raw_size)
        fail_corrupt(codec);
    output.truncate(*raw_size);
    return output;
}

} // namespace datahub::client
