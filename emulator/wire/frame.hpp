#pragma once

#include <protozero/pbf_reader.hpp>

#include <optional>
#include <string>
#include <string_view>

namespace datahub::emulator {

constexpr std::string_view magic = "DHUB";
constexpr size_t frame_header_bytes = 12;

uint32_t crc32c(std::string_view bytes);

// A binary body starts as room for the header, gets its message appended, and is then sealed.
std::string begin_frame();
void seal_frame(std::string &frame);
// The message of a frame whose length and checksum hold.
std::string_view open_frame(std::string_view frame);

// Visits each occurrence of a protobuf field of bytes.
template <typename Visit>
void for_each_field(std::string_view message, uint32_t field, Visit visit)
{
    protozero::pbf_reader reader(message.data(), message.size());
    while (reader.next(field, protozero::pbf_wire_type::length_delimited)) {
        const auto bytes = reader.get_view();
        visit(std::string_view(bytes.data(), bytes.size()));
    }
}

inline std::optional<std::string_view> find_field(std::string_view message, uint32_t field)
{
    std::optional<std::string_view> last;
    for_each_field(message, field, [&](std::string_view bytes) { last = bytes; });
    return last;
}

} // namespace datahub::emulator
