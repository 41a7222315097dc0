#include <algorithm>

#include <fmt/core.h>

#include "datahub_fdw/sync/decode/table_layout.hpp"

namespace datahub::sync {

TableLayout::TableLayout(std::string_view database, std::string_view name, MemberType undeclared)
    : undeclared_(std::move(undeclared))
{
    draft_.database = database;
    draft_.name = name;
    draft_.has_members = true;
}

// A member that other types leave out keeps its own, as messages may declare only what they carry.
void TableLayout::set_types(DeclaredTypes types)
{
    types_ = std::move(types);
    for (Member &member : draft_.members) {
        const auto declared = types_.find(member.name);
        const MemberType &type = declared != types_.end() ? declared->second
                                 : types_.empty()         ? undeclared_
                                                          : member.type;
        if (member.type != type) {
            member.type = type;
            table_.reset();
        }
    }
}

void TableLayout::set_key(const std::vector<std::string_view> &names)
{
    if (draft_.key && std::ranges::equal(*draft_.key, names))
        return;
    if (names.size() > message_limits::members)
        throw DecodeError(
            fmt::format("the message's key has more than {} columns", message_limits::members));
    draft_.key.emplace(names.begin(), names.end());
    key_text_.clear();
    table_.reset();
}

void TableLayout::set_key(const JsonValue &names)
{
    if (!names.exists() || names.text() == key_text_)
        return;
    std::vector<std::string_view> key;
    for (const JsonValue &name : names)
        key.push_back(name.expect(JsonValue::Kind::String, "the name of a key column").text());
    set_key(key);
    key_text_ = names.text();
}

// An image is as wide as its last member's place, so short rows of a table that has had thousands
// of members could fill the memory. Starting again makes the images as short as the rows.
void TableLayout::forget_members_if_costly(size_t values, const EventBuffer &events)
{
    constexpr size_t large_page = 64 << 20;
    const size_t width = draft_.members.size();
    if (width > message_limits::members || (events.bytes() > large_page && width > 4 * values)) {
        draft_.members.clear();
        places_.clear();
        table_.reset();
    }
}

uint32_t TableLayout::place_of(std::string_view name)
{
    if (const auto known = places_.find(name); known != places_.end())
        return known->second;
    const auto declared = types_.find(name);
    draft_.members.push_back(
        {std::string(name), declared != types_.end() ? declared->second : undeclared_});
    table_.reset();
    return places_.emplace(name, draft_.members.size() - 1).first->second;
}

Image TableLayout::make_image(const JsonValue &row, Image base, const Rows &rows,
                              EventBuffer &events)
{
    if (!row)
        return {};
    if (row.expect(JsonValue::Kind::Object, "a row of the message").size() >
        message_limits::members)
        throw DecodeError(
            fmt::format("a row of the message has more than {} members", message_limits::members));

    // Most rows have their members in the table's order.
    row_places_.clear();
    size_t width = std::max<size_t>(base.size(), 1); // an empty span would mean no image
    uint32_t place = 0;
    for (const JsonValue &value : row) {
        if (place >= draft_.members.size() || draft_.members[place].name != value.name())
            place = place_of(value.name());
        row_places_.push_back(place++);
        width = std::max<size_t>(width, place);
    }

    const std::span<client::Cell> image = events.new_image(width);
    std::ranges::copy(base, image.begin());
    auto next_place = row_places_.begin();
    for (const JsonValue &value : row) {
        client::Cell &cell = image[*next_place++];
        if (rows.is_placeholder != nullptr && rows.is_placeholder(value))
            cell = unchanged_cell;
        else
            cell = value.had_escapes() ? client::Cell::of_text(events.keep(value.text()))
                                       : value.cell();
    }
    return image;
}

Event &TableLayout::add_event(Operation operation, int64_t time, const Rows &rows,
                              EventBuffer &events)
{
    if (rows.before || rows.after)
        forget_members_if_costly(rows.before.size() + rows.after.size(), events);
    const Image after = make_image(rows.after, {}, rows, events);
    const Image before =
        make_image(rows.before, rows.before_is_difference ? after : Image(), rows, events);
    if (!table_)
        table_ = std::make_shared<SourceTable>(draft_);
    Event &event = events.add(operation, *table_);
    event.time = time;
    event.before = before;
    event.after = after;
    if (events.bytes_of_record() > message_limits::decoded_bytes)
        throw DecodeError(fmt::format("the message's rows need more than {} MB of memory",
                                      message_limits::decoded_bytes >> 20));
    return event;
}

TableLayout &TableLayouts::find(std::string_view database, std::string_view name)
{
    if (const auto known = layouts_.find({database, name}); known != layouts_.end())
        return *known->second;

    constexpr size_t most_tables = 20'000;
    if (layouts_.size() >= most_tables)
        layouts_.clear();
    auto layout = std::make_unique<TableLayout>(database, name, undeclared_);
    const Name kept{layout->draft().database, layout->draft().name};
    return *layouts_.emplace(kept, std::move(layout)).first->second;
}

TableLayout &TableLayouts::find(std::string_view database, std::string_view schema,
                                std::string_view name)
{
    if (database.empty() || schema.empty() || schema == database)
        return find(database.empty() ? schema : database, name);
    return find(fmt::format("{}.{}", database, schema), name);
}

} // namespace datahub::sync
