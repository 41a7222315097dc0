// The ways in which a topic can describe a database's changes: the values of sync_mode.
#pragma once

#include <array>

#include "datahub_fdw/client/page.hpp"
#include "datahub_fdw/pg/error.hpp"

namespace datahub::sync {

struct Layout {
    std::string_view mode;
    // Of all the extra fields. Data fields may have it too.
    std::string_view prefix;
    // Whether `prefix` + name fills a column ahead of the plain name, when the topic has both.
    bool prefers_prefix;
    // Without the prefix. The first three are the operation, the before flag and the after flag.
    std::span<const std::string_view> extras;

    bool has_changes() const { return !extras.empty(); }
    std::string extra_field(size_t index) const;
    std::string operation_field() const { return extra_field(0); }
    bool is_extra(std::string_view name) const;
    // Whether it is the operation or a flag.
    bool steers(std::string_view name) const;
    // The name without the prefix, if it has it.
    std::string_view strip_prefix(std::string_view name) const;
};

// "none" comes first.
std::span<const Layout> layouts();

// The layout whose operation field is among the names, if any.
const Layout *recognize_layout(const std::vector<std::string> &field_names);

enum class Operation : uint8_t { Write, Delete, BeforeImage, AfterImage, Invalid };

// Tells what a record does.
class OperationReader {
public:
    // Throws if the schema lacks the operation or a flag.
    OperationReader(const Layout &layout, const client::Schema &schema);

    Operation read(const client::Record &record) const
    {
        return has_changes_ ? read_flags(record) : Operation::Write;
    }
    // What is looked at to tell records apart and to pair them: nothing, without changes.
    std::vector<size_t> fields_with(std::vector<size_t> key) const
    {
        key.insert(key.end(), fields_.begin(), fields_.end());
        return has_changes_ ? key : std::vector<size_t>();
    }
    // Why a record is Invalid.
    pg::Error invalid(const client::Record &record) const;

private:
    Operation read_flags(const client::Record &record) const;

    bool has_changes_;
    std::array<size_t, 3> fields_{};
};

} // namespace datahub::sync
