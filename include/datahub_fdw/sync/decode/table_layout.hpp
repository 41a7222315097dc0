// What a decoder of JSON messages remembers about each upstream table.
#pragma once

#include <map>

#include "datahub_fdw/sync/decode/decoded_page.hpp"
#include "datahub_fdw/sync/decode/event.hpp"

namespace datahub::sync {

using DeclaredTypes = std::map<std::string, WireType, std::less<>>;

// Gives each member of a table a place in its images. Members are added as rows bring them and keep
// their places, so that rows with different members can share one SourceTable.
class TableLayout {
public:
    // `undeclared` is the type of the members that a message does not declare.
    TableLayout(std::string_view database, std::string_view name, WireType undeclared);

    // Messages repeat their types, so `parse` is called only when their text or dialect changes.
    template <class Parse>
    void declare_types(const JsonValue &types, Parse parse, int dialect = 0)
    {
        if (types.text() == types_text_ && dialect == dialect_)
            return;
        set_types(parse(types));
        types_text_ = types.text();
        dialect_ = dialect;
    }
    // The key stays until a message names another.
    void set_key(const std::vector<std::string_view> &names);
    // The same for an array of strings. Null means that the table has no key.
    void set_key(const JsonValue &names);

    // Each image is an object, or else absent or null.
    struct Rows {
        const JsonValue &before = JsonValue::absent;
        const JsonValue &after = JsonValue::absent;
        // If so, `before` has only what changed, and `after` supplies the rest.
        bool before_is_difference = false;
        // Values for which it is true are left unchanged.
        bool (*is_placeholder)(const JsonValue &) = nullptr;
    };
    Event &add_event(Operation operation, int64_t time, const Rows &rows, EventBuffer &events);

    const SourceTable &draft() const { return draft_; }

private:
    void set_types(DeclaredTypes types);
    uint32_t place_of(std::string_view name, EventBuffer &events);
    void find_key_members();
    Image make_image(const JsonValue &row, Image base, const Rows &rows, EventBuffer &events);
    Image make_sparse_image(Image base, EventBuffer &events);

    SourceTable draft_;
    std::shared_ptr<SourceTable> table_; // a copy of draft_, or null if that has changed
    uint64_t table_made_for_ = 0;        // the serial of that buffer
    std::map<std::string, uint32_t, std::less<>> places_;
    std::vector<std::pair<uint32_t, client::Cell>> row_; // by place
    const WireType undeclared_;
    DeclaredTypes types_;
    std::string types_text_, key_text_;
    int dialect_ = 0;
};

class TableLayouts {
public:
    explicit TableLayouts(WireType undeclared) : undeclared_(std::move(undeclared)) {}

    // The result is valid until the next call.
    TableLayout &find(std::string_view database, std::string_view name);
    // Where a database has schemas, the table's database is "database.schema".
    TableLayout &find(std::string_view database, std::string_view schema, std::string_view name);

private:
    using Name = std::pair<std::string_view, std::string_view>;

    std::map<Name, std::unique_ptr<TableLayout>> layouts_;
    const WireType undeclared_;
};

} // namespace datahub::sync
