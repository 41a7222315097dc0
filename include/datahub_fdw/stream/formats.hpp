// The table of all formats.
#pragma once

#include "datahub_fdw/stream/format.hpp"

namespace datahub::sync {

// "none" comes first.
std::span<const Format> formats();

// The flat format whose operation field is among the names, if any.
const Format *format_of_fields(const std::vector<std::string> &field_names);

// The row that reads a topic with these fields. It differs from `named` only for "dataworks", which
// means JSON messages on a topic that lacks its flat fields.
const Format &format_for(const Format &named, const std::vector<std::string> &field_names);

// Throws DecodeError, naming the mode that fits, if the topic cannot be of this format.
std::unique_ptr<Decoder> make_decoder(const Format &format, const client::Topic &topic,
                                      const FormatOptions &options = {});

} // namespace datahub::sync
