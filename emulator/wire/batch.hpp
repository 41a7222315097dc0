#pragma once

#include "wire/bytes.hpp"
#include "wire/incoming.hpp"

#include <span>

namespace datahub::emulator {

// The records of one sequence as they were written, or else as a batch of version 0 or 1.
std::string encode_batch(std::span<const Record> records, const Schemas &schemas, int version,
                         const Settings &settings);
// Adds the rows of a written batch. Its decompressed size is taken from `bytes_allowed`.
void decode_batch(std::string_view batch, bool shared_sequence, size_t &bytes_allowed,
                  Incoming &incoming);

// On the wire a BLOB has schema version -1.
int32_t wire_version(const Schemas &schemas, size_t version);
size_t stored_version(const Schemas &schemas, int32_t wire_version);
// The first `count` fields; 0 means all.
std::span<const Field> first_fields(const Schema &schema, size_t count);

// Version 0 rows, with a slot of 8 bytes for each field. Reading returns the schema version.
void write_slot_row(std::string &out, const Row &row, std::span<const Field> fields,
                    int32_t wire_version);
size_t read_slot_row(ByteReader &in, const Schemas &schemas, Row &row);

// Version 1 rows.
void write_avro_row(std::string &out, const Row &row, std::span<const Field> fields);
void read_avro_row(ByteReader &in, std::span<const Field> fields, Row &row);

} // namespace datahub::emulator
