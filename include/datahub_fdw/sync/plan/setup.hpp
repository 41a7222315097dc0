// What a sync is to do, as the catalogs have it in this transaction.
//
// It is worked out anew for every batch. That takes well under a millisecond, and leaves nothing
// cached to go stale when someone alters a table, a property or a privilege.
#pragma once

#include "datahub_fdw/sync/catalog/properties.hpp"
#include "datahub_fdw/sync/plan/expression.hpp"
#include "datahub_fdw/sync/write/writer.hpp"

namespace datahub::sync {

// Where the values of one target column come from: a source column, or else a mapping.
struct Fill {
    AttrNumber target;
    const SourceColumn *column;
    Expr *expression; // of the target column's type

    bool reads(const SourceColumn &source) const
    {
        return column != nullptr ? column == &source : reads_column(expression, source.attnum);
    }
};

// Runs body as the sync's owner, in its time zone, and with the other settings that sway a
// conversion pinned. Throws if the owner or the source is gone.
void as_sync(const Sync &sync, const Properties &properties, const std::function<void()> &body);

struct Setup {
    // Locks the source and the target, and throws any mistake in the columns. Needs as_sync().
    Setup(Sync sync, Properties properties);

    // Further checks. A sync runs only after both.
    void check_key() const;
    void check_privileges() const;

    // Refuses change fields when sync_mode was never set.
    void check_mode_was_chosen(const std::vector<std::string> &field_names) const;

    const Layout &layout() const { return *properties.layout; }
    bool keyed() const { return !target.key().empty(); }
    bool is_filled(AttrNumber column) const;
    // Whether it fills a column, steers the replay, or is used in an expression.
    bool reads(const SourceColumn &column) const;
    // For hints: sets sync_mode where it will take effect.
    std::string set_mode_command(std::string_view mode) const;
    // In mode none it need not be: a serial column may make the key.
    bool key_is_filled() const;
    // What a write does.
    Action write_action() const;

    const Sync sync;
    const Properties properties;
    const Target target;
    const Source source; // with the sync's timestamp_unit
    Expr *const filter;  // or null
    const std::vector<Fill> fills;
    const WriteShape shape;
};

// Runs body with the sync's checked Setup, in as_sync().
void with_setup(const Sync &sync, const std::function<void(const Setup &)> &body);

} // namespace datahub::sync
