#include "datahub_fdw/client/codec/frame.hpp"

#include <array>
#include <cstring>

#include <endian.h>
#include <isa-l/crc.h>

#include <fmt/core.h>

#include "datahub_fdw/client/error.hpp"

namespace datahub::client {

namespace {

struct FrameHeader {
    std::array<char, 4> magic;
    uint32_t checksum; // both big-endian
    uint32_t length;
};

} // namespace

uint32_t crc32c(std::string_view bytes)
{
    auto *data = reinterpret_cast<unsigned char *>(const_cast<char *>(bytes.data()));
    return ~crc32_iscsi(data, static_cast<int>(bytes.size()), ~0U);
}

std::string frame(std::string_view message)
{
    FrameHeader header{
        {}, htobe32(crc32c(message)), htobe32(static_cast<uint32_t>(message.size()))};
    frame_magic.copy(header.magic.data(), header.magic.size());
    return std::string(reinterpret_cast<const char *>(&header), sizeof header).append(message);
}

std::string_view unframe(std::string_view body)
{
    FrameHeader header{};
    if (body.size() < sizeof header || !body.starts_with(frame_magic))
        fail_reply("is not in the binary format that was asked for");
    std::memcpy(&header, body.data(), sizeof header);
    const std::string_view message = body.substr(sizeof header);
    if (be32toh(header.length) != message.size())
        fail_reply(
            "is truncated, or not of its stated length",
            fmt::format("It claims {} bytes and has {}.", be32toh(header.length), message.size()));
    if (be32toh(header.checksum) != crc32c(message))
        fail_reply("fails its checksum");
    return message;
}

} // namespace datahub::client
