// The ways in which a topic can describe a database's changes: the values of sync_mode.
//
// To add one, write its decoder in a file of this folder and give it a row in formats.cpp.
#pragma once

#include "datahub_fdw/sync/decode/decoded_page.hpp"

namespace datahub::sync {

// The fields of a flat format that describe the change, and so are not copied.
struct ControlFields {
    // Of all their names. Data fields may have it too.
    std::string_view prefix{};
    // Whether `prefix` + name fills a column ahead of the plain name, when the topic has both.
    bool prefers_prefix = false;
    // Without the prefix. The operation comes first.
    std::span<const std::string_view> names{};
    // How many of the first names a topic must have.
    size_t required = 0;

    std::string name(size_t index) const;
    bool has(std::string_view field) const;
    bool requires_field(std::string_view field) const;
    // The name without the prefix, if it has it.
    std::string_view strip_prefix(std::string_view field) const;
};

struct Format {
    std::string_view mode;
    // Throws DecodeError if the topic cannot be of this format.
    std::unique_ptr<Decoder> (*make_decoder)(const Format &, const client::Topic &);
    ControlFields control{};
    // Whether it has updates and deletes.
    bool has_changes = true;
    // Whether an update can be two records.
    bool has_pairs = false;
};

} // namespace datahub::sync
