#include "datahub_fdw/sync/decode/format.hpp"
#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/pg/text.hpp"

namespace datahub::sync {
namespace {

constexpr std::string_view dts_extras[] = {"operation_flag", "before_flag",  "after_flag",
                                           "record_id",      "instance_id",  "db_name",
                                           "table_name",     "utc_timestamp"};

// The last is a misspelling that DataWorks has written.
constexpr std::string_view dataworks_extras[] = {
    "_operation_type_", "_before_image_", "_after_image_", "_sequence_id_",
    "_source_table_",   "_execute_time_", "_excute_time_"};

constexpr Layout all_layouts[] = {
    {"none", "", false, {}},
    {"dts", "new_dts_sync_dts_", false, dts_extras},
    {"dts_old", "dts_", true, dts_extras},
    {"dataworks", "", false, dataworks_extras},
};

// The cell's one letter in upper case, '\0' if it is blank, and '?' for anything else.
char letter(const client::Cell &cell)
{
    if (cell.kind != client::CellKind::Text)
        return cell.is_null() ? '\0' : '?';
    const std::string_view text = cell.size == 1 ? cell.text() : client::trim(cell.text());
    if (text.size() != 1)
        return text.empty() ? '\0' : '?';
    // Not pg_ascii_toupper, which would be a call into the server for each flag of each record.
    return text[0] >= 'a' && text[0] <= 'z' ? static_cast<char>(text[0] - 'a' + 'A') : text[0];
}

std::string show(const client::Cell &cell)
{
    client::CellScratch scratch;
    return cell.is_null() ? "NULL"
                          : pg::quoted(pg::printable(cell_text(cell, scratch).substr(0, 20)));
}

} // namespace

std::string Layout::extra_field(size_t index) const
{
    return std::string(prefix) + std::string(extras[index]);
}

bool Layout::is_extra(std::string_view name) const
{
    const std::string_view rest = strip_prefix(name);
    return rest.size() + prefix.size() == name.size() &&
           std::ranges::any_of(
               extras, [&](auto extra) { return client::equal_ignoring_case(extra, rest); });
}

bool Layout::steers(std::string_view name) const
{
    return has_changes() && std::ranges::any_of(std::array{0, 1, 2}, [&](int index) {
               return client::equal_ignoring_case(name, extra_field(index));
           });
}

std::string_view Layout::strip_prefix(std::string_view name) const
{
    const bool has_prefix = name.size() > prefix.size() &&
                            client::equal_ignoring_case(name.substr(0, prefix.size()), prefix);
    return has_prefix ? name.substr(prefix.size()) : name;
}

std::span<const Layout> layouts()
{
    return all_layouts;
}

const Layout *recognize_layout(const std::vector<std::string> &field_names)
{
    for (const Layout &layout : layouts().subspan(1)) {
        const std::string operation = layout.operation_field();
        for (const std::string &name : field_names)
            if (client::equal_ignoring_case(name, operation))
                return &layout;
    }
    return nullptr;
}

OperationReader::OperationReader(const Layout &layout, const client::Schema &schema)
    : has_changes_(layout.has_changes())
{
    for (size_t i = 0; has_changes_ && i < fields_.size(); i++) {
        if (const auto field = schema.find(layout.extra_field(i))) {
            fields_[i] = *field;
            continue;
        }
        std::vector<std::string> names;
        for (const client::Field &present : schema.fields)
            names.push_back(pg::printable(present.name));
        const Layout *likely = recognize_layout(names);
        throw pg::Error(ERRCODE_UNDEFINED_COLUMN,
                        "the topic has no field " + pg::quoted(layout.extra_field(i)) +
                            ", which sync_mode " + pg::quoted(layout.mode) + " needs")
            .detail("Its fields are: " + client::join(names) + ".")
            .hint(likely == &layout
                      ? "A change stream needs the operation and both flags."
                      : "Set datahub_sync_mode to '" +
                            std::string(likely != nullptr ? likely->mode : "none") + "'.");
    }
}

Operation OperationReader::read_flags(const client::Record &record) const
{
    switch (letter(record.cell(fields_[0]))) {
    case 'I':
    case 'F':
        return Operation::Write;
    case 'D':
        return Operation::Delete;
    case 'U': {
        const bool before = letter(record.cell(fields_[1])) == 'Y';
        const bool after = letter(record.cell(fields_[2])) == 'Y';
        if (before != after)
            return before ? Operation::BeforeImage : Operation::AfterImage;
        return Operation::Invalid;
    }
    default:
        return Operation::Invalid;
    }
}

pg::Error OperationReader::invalid(const client::Record &record) const
{
    return pg::Error(ERRCODE_DATA_EXCEPTION, "unknown change: operation " +
                                                 show(record.cell(fields_[0])) + ", before flag " +
                                                 show(record.cell(fields_[1])) + ", after flag " +
                                                 show(record.cell(fields_[2])))
        .detail("The operation must be I, F, D, or U with exactly one of the flags Y.");
}

} // namespace datahub::sync
