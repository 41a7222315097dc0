// RapidJSON, made safe to run in a backend. Include this instead of its own headers.
#pragma once

#include <new>
#include <stdexcept>
#include <string>

#include "datahub_fdw/client/array.hpp"
#include "datahub_fdw/client/error.hpp"

// An abort would restart the whole cluster.
#define RAPIDJSON_ASSERT(condition)                                                                \
    ((condition) ? void() : throw std::logic_error("RapidJSON assertion failed: " #condition))
// Keeps this configuration apart from any other copy in the process.
#define RAPIDJSON_NAMESPACE datahub_rapidjson

#include <fmt/core.h>
#include <rapidjson/allocators.h>

namespace datahub_rapidjson {

// RapidJSON writes through whatever its allocator returns, even a null pointer.
struct ThrowingAllocator : CrtAllocator {
    void *Malloc(size_t size) { return Realloc(nullptr, 0, size); }
    void *Realloc(void *block, size_t old_size, size_t size)
    {
        void *result = CrtAllocator::Realloc(block, old_size, size);
        if (result == nullptr && size > 0)
            throw std::bad_alloc();
        return result;
    }
};

} // namespace datahub_rapidjson

// This makes it the default of every reader, writer and string buffer.
#define CrtAllocator ThrowingAllocator
#include <rapidjson/encodedstream.h>
#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>
#include <rapidjson/writer.h>
#undef CrtAllocator

namespace datahub::client {

namespace rapidjson = datahub_rapidjson;

// Feeds all of `text` to the handler, unescaping strings in place and giving numbers as text.
// The handler must throw at limits::nesting, which is what bounds the parser's recursion.
// `text` needs room for one more byte if pointers into it are to stay valid.
template <class Handler>
void parse_in_place(Bytes &text, Handler &handler)
{
    const size_t size = text.size();
    text.push_back('\0');
    rapidjson::InsituStringStream stream(text.data());
    constexpr unsigned flags = rapidjson::kParseInsituFlag | rapidjson::kParseNumbersAsStringsFlag;
    rapidjson::ParseResult result = rapidjson::Reader().Parse<flags>(stream, handler);
    if (!result.IsError() && stream.Tell() != size) // it takes a NUL for the end
        result.Set(rapidjson::kParseErrorDocumentRootNotSingular, stream.Tell());
    if (result.IsError())
        fail_reply("is not valid JSON", fmt::format("At byte {} of {}: {}", result.Offset(), size,
                                                    rapidjson::GetParseError_En(result.Code())));
}

} // namespace datahub::client
