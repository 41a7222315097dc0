#include "wire/frame.hpp"

#include "error.hpp"

#include <isa-l/crc.h>

namespace datahub::emulator {
namespace {

std::string header_of(std::string_view message)
{
    std::string header(magic);
    for (const uint32_t number : {crc32c(message), static_cast<uint32_t>(message.size())})
        for (int shift = 24; shift >= 0; shift -= 8)
            header += static_cast<char>(number >> shift);
    return header;
}

} // namespace

uint32_t crc32c(std::string_view bytes)
{
    // ISA-L only reads the buffer, and leaves both inversions to its caller.
    auto *data = reinterpret_cast<unsigned char *>(const_cast<char *>(bytes.data()));
    return ~crc32_iscsi(data, static_cast<int>(bytes.size()), ~0U);
}

std::string begin_frame()
{
    std::string frame(frame_header_bytes, '\0');
    return frame;
}

void seal_frame(std::string &frame)
{
    frame.replace(0, frame_header_bytes,
                  header_of(std::string_view(frame).substr(frame_header_bytes)));
}

std::string_view open_frame(std::string_view frame)
{
    const std::string_view message = frame.substr(std::min(frame_header_bytes, frame.size()));
    if (!frame.starts_with(header_of(message)))
        invalid_parameter("The frame's magic number, checksum or length is wrong.");
    return message;
}

} // namespace datahub::emulator
