// The bodies of writes, in all formats, and their replies.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "datahub_fdw/client/codec/metadata.hpp"
#include "datahub_fdw/client/codec/page_buffer.hpp"
#include "datahub_fdw/client/page.hpp"

namespace datahub::client {

// A record that is ready to be encoded in any wire format.
struct Row {
    std::span<const Cell> cells; // one for each field of the topic
    std::span<const Attribute> attributes;
    int version = 0; // the newest schema version that can hold it

    std::optional<int> named_shard;
    std::optional<HashKey> key;
    std::optional<int> shard; // where it was last sent
    bool accepted = false;    // at least once
};

// Parses the text into the cell that a batch stores. Returns nothing if it is not of the type.
std::optional<Cell> typed_value(FieldType type, std::string_view text);

struct WriteBody {
    std::string bytes;
    size_t rows = 0;
};

struct WriteFormat {
    Protocol protocol = Protocol::Protobuf;
    Compression batch_codec = Compression::None;
    int batch_version = 0;
    size_t values = 0; // in JSON and protobuf, shorter rows are padded to this with NULLs
};

// Encodes as many of the first rows as one request may hold. Throws Rejected if that is none.
WriteBody encode_write(const WriteFormat &format, const CellMap &cell_map, int shard,
                       std::span<Row *const> rows);

// The two steps of encoding a version 0 batch.
void append_v0_row(std::string &output, const Row &row, std::span<const Column> columns);
std::string make_v0_batch(std::string_view rows, size_t count, Compression codec);

struct WriteFailure {
    size_t index = 0;
    std::string code;
    std::string message;
    std::vector<size_t> all_indexes{}; // of every record that failed, in order
};

// The first record of the `rows` sent that failed, if any did. Throws BadReply.
std::optional<WriteFailure> parse_write_reply(Protocol format, std::string_view body, size_t rows);

} // namespace datahub::client
