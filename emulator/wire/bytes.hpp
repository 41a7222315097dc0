#pragma once

#include "error.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <string>
#include <string_view>

namespace datahub::emulator {

template <typename Number>
void put_little_endian(std::string &out, size_t at, Number number)
{
    auto bytes = std::bit_cast<std::array<char, sizeof number>>(number);
    if constexpr (std::endian::native == std::endian::big)
        std::ranges::reverse(bytes);
    std::ranges::copy(bytes, out.data() + at);
}

template <typename Number>
void append_little_endian(std::string &out, Number number)
{
    out.resize(out.size() + sizeof number);
    put_little_endian(out, out.size() - sizeof number, number);
}

// Reads the parts of a batch, and throws MalformedRecord rather than pass its end.
class ByteReader {
public:
    explicit ByteReader(std::string_view bytes) : rest_(bytes) {}

    std::string_view rest() const { return rest_; }

    std::string_view take(size_t size)
    {
        if (size > rest_.size())
            malformed_record("The batch is shorter than its sizes say.");
        const std::string_view taken = rest_.substr(0, size);
        rest_.remove_prefix(size);
        return taken;
    }

    ByteReader &skip(size_t size)
    {
        take(size);
        return *this;
    }

    template <typename Number>
    Number little_endian()
    {
        std::array<char, sizeof(Number)> bytes{};
        take(bytes.size()).copy(bytes.data(), bytes.size());
        if constexpr (std::endian::native == std::endian::big)
            std::ranges::reverse(bytes);
        return std::bit_cast<Number>(bytes);
    }

private:
    std::string_view rest_;
};

} // namespace datahub::emulator
