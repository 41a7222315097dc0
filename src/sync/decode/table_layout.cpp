#include <algorithm>

#include <fmt/core.h>

#include "datahub_fdw/sync/decode/table_layout.hpp"

namespace datahub::sync {

TableLayout::TableLayout(std::string_view database, std::string_view name, WireType undeclared)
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
        const WireType &type = declared != types_.end() ? declared->second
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

uint32_t TableLayout::place_of(std::string_view name, EventBuffer &events)
{
    if (const auto known = places_.find(name); known != places_.end())
        return known->second;
    const auto declared = types_.find(name);
    const Member &member = draft_.members.emplace_back(
        Member{std::string(name), declared != types_.end() ? declared->second : undeclared_});
    // A copy for each new member would take quadratic memory. No other thread sees this page yet.
    if (table_ && table_made_for_ == events.serial() &&
        !(draft_.key && std::ranges::count(*draft_.key, name) > 0)) {
        table_->members.push_back(member);
        events.note_new_member(member);
    } else {
        table_.reset();
    }
    return places_.emplace(name, draft_.members.size() - 1).first->second;
}

void TableLayout::find_key_members()
{
    draft_.key_members.clear();
    for (const std::string &name : draft_.key.value_or(std::vector<std::string>()))
        if (const auto place = places_.find(name); place != places_.end())
            draft_.key_members.push_back(place->second);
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
    row_.clear();
    size_t width = base.empty() ? 1 : base.member_at(base.cells().size() - 1) + 1;
    uint32_t place = 0;
    for (const JsonValue &value : row) {
        if (place >= draft_.members.size() || draft_.members[place].name != value.name())
            place = place_of(value.name(), events);
        const bool is_placeholder = rows.is_placeholder != nullptr && rows.is_placeholder(value);
        row_.emplace_back(place++, is_placeholder ? unchanged_cell
                                   : value.had_escapes()
                                       ? client::Cell::of_text(events.keep(value.text()))
                                       : value.cell());
        width = std::max<size_t>(width, place);
    }

    // Short rows of a table that has had thousands of members would otherwise fill the memory.
    if (width > 2 * (row_.size() + base.cells().size()) + 4)
        return make_sparse_image(base, events);
    const std::span<client::Cell> image = events.new_image(width);
    for (size_t i = 0; i < base.cells().size(); i++)
        image[base.member_at(i)] = base.cells()[i];
    for (const auto &[member, cell] : row_)
        image[member] = cell;
    return {image};
}

Image TableLayout::make_sparse_image(Image base, EventBuffer &events)
{
    // Of two values for one member the later holds, and the base's comes before all.
    std::ranges::reverse(row_);
    for (size_t i = 0; i < base.cells().size(); i++)
        row_.emplace_back(base.member_at(i), base.cells()[i]);
    const auto member_of = &decltype(row_)::value_type::first;
    std::ranges::stable_sort(row_, {}, member_of);
    row_.erase(std::ranges::unique(row_, {}, member_of).begin(), row_.end());

    const auto [cells, members] = events.new_sparse_image(row_.size());
    for (size_t i = 0; i < row_.size(); i++)
        std::tie(members[i], cells[i]) = row_[i];
    return Image::sparse(cells);
}

Event &TableLayout::add_event(Operation operation, int64_t time, const Rows &rows,
                              EventBuffer &events)
{
    if (draft_.members.size() > message_limits::members) {
        draft_.members.clear();
        places_.clear();
        table_.reset();
    }
    const Image after = make_image(rows.after, {}, rows, events);
    const Image before =
        make_image(rows.before, rows.before_is_difference ? after : Image(), rows, events);
    if (!table_) {
        find_key_members();
        table_ = std::make_shared<SourceTable>(draft_);
        table_made_for_ = events.serial();
    }
    Event &event = events.add(operation, *table_);
    event.time = time;
    event.before = before;
    event.after = after;
    event.known_members = draft_.members.size();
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
