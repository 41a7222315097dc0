// The bodies of writes, in all formats, and their replies.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "datahub_fdw/client/codec/cell_map.hpp"
#include "datahub_fdw/client/codec/row.hpp"

namespace datahub::client {

struct WriteBody {
    std::string bytes;
    size_t rows = 0;
};

// As many of the first rows as one request may hold. Throws Rejected if that is none.
// `codec` is for the inside of a batch.
WriteBody encode_write(Protocol format, Compression codec, const CellMap &cell_map, int shard,
                       std::span<Row *const> rows);

// Its parts for batches, which are of version 0: the one that recordings of the service confirm.
void append_v0_row(std::string &output, const Row &row, std::span<const Column> columns);
std::string make_v0_batch(std::string_view rows, size_t count, Compression codec);

struct WriteFailure {
    size_t index = 0;
    std::string code;
    std::string message;
};

// The first record of the `rows` sent that failed, if any did. Throws BadReply.
std::optional<WriteFailure> parse_write_reply(Protocol format, std::string_view body, size_t rows);

} // namespace datahub::client
