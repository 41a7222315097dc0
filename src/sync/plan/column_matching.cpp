// Where an error has the wording of the Hologres connector, it is kept: users search for it.
#include <map>

#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/sync/plan/column_matching.hpp"
#include "datahub_fdw/sync/plan/new_fields.hpp"

extern "C" {
#include "nodes/nodeFuncs.h"
}

namespace datahub::sync {
namespace {

// A target's columns by name. It is built for every batch, and tables can be wide.
class ColumnIndex {
public:
    explicit ColumnIndex(const Target &target) : target_(target)
    {
        for (const AttrNumber column : target.columns())
            by_lower_name_.emplace(client::to_lower(target.column_name(column)), column);
    }

    AttrNumber find(std::string_view name) const
    {
        const auto [first, last] = by_lower_name_.equal_range(client::to_lower(name));
        for (auto it = first; it != last; ++it)
            if (target_.column_name(it->second) == name)
                return it->second;
        if (first != last && std::next(first) != last)
            throw pg::Error(ERRCODE_AMBIGUOUS_COLUMN,
                            "several columns of " + target_.name() + " match " + pg::quoted(name))
                .hint("Names match whatever their case: rename one of the columns.");
        return first != last ? first->second : AttrNumber{InvalidAttrNumber};
    }

private:
    const Target &target_;
    std::multimap<std::string, AttrNumber> by_lower_name_;
};

class Matcher {
public:
    explicit Matcher(const Setup &setup)
        : setup_(setup), target_(setup.target), layout_(setup.layout()), index_(setup.target)
    {
    }

    std::vector<Fill> match()
    {
        for (const MappedColumn &mapped : setup_.properties.mapping) {
            const Fill fill = parse_mapping(mapped, setup_.source.relid, target_);
            fills_[fill.target] = fill;
        }
        for (const std::string &name : setup_.properties.columns)
            chosen_.push_back(require_column(target_, name));
        refuse_extra_columns();

        // A column that only one spelling names gets it; one that both do gets the preferred.
        std::vector<const SourceColumn *> unmatched;
        for (const SourceColumn &column : setup_.source.columns)
            if (!is_extra(layout_, column))
                unmatched.push_back(&column);
        for (const bool stripped : {layout_.prefers_prefix, !layout_.prefers_prefix})
            std::erase_if(unmatched, [&](auto *column) { return place(*column, stripped); });

        std::erase_if(unmatched, [&](auto *column) { return may_go_unused(*column); });
        if (!unmatched.empty())
            throw import_field_not_found(unmatched);
        refuse_unfilled_choices();

        std::vector<Fill> fills;
        for (const auto &[column, fill] : fills_)
            fills.push_back(fill);
        return fills;
    }

private:
    bool is_chosen(AttrNumber column) const
    {
        return chosen_.empty() || std::ranges::count(chosen_, column) > 0;
    }

    // Whether the source column has found its place.
    bool place(const SourceColumn &source, bool stripped)
    {
        const std::string_view name = stripped ? layout_.strip_prefix(source.name) : source.name;
        if (stripped && name.size() == source.name.size())
            return false;
        const AttrNumber column = index_.find(name);
        if (column == InvalidAttrNumber)
            return false;
        if (!is_chosen(column) || target_.column(column)->attgenerated != '\0')
            return true;

        const auto [fill, added] = fills_.try_emplace(column, Fill{column, &source, nullptr});
        const SourceColumn *rival = added ? nullptr : fill->second.column;
        if (rival != nullptr && client::equal_ignoring_case(rival->name, source.name))
            throw pg::Error(ERRCODE_AMBIGUOUS_COLUMN, "source columns " + pg::quoted(rival->name) +
                                                          " and " + pg::quoted(source.name) +
                                                          " would fill the same column")
                .hint("Names match whatever their case: rename one of the columns.");
        // One that lost to the other spelling may still have a column of its own.
        if (rival != nullptr)
            outranked_.push_back(&source);
        return rival == nullptr;
    }

    bool may_go_unused(const SourceColumn &source) const
    {
        if (source.origin != Origin::Field || !chosen_.empty() ||
            std::ranges::count(outranked_, &source) > 0)
            return true;
        if (setup_.filter != nullptr && reads_column(setup_.filter, source.attnum))
            return true;
        if (std::ranges::any_of(fills_, [&](auto &fill) { return fill.second.reads(source); }))
            return true;
        // Another sync of this source may have added it. Ours will follow, or warn.
        return setup_.properties.new_fields != NewFields::Stop &&
               is_new_field(setup_.sync.id, source.field);
    }

    void refuse_extra_columns() const
    {
        for (const AttrNumber column : target_.columns()) {
            const std::string name = target_.column_name(column);
            if (layout_.is_extra(name) && !fills_.contains(column))
                throw pg::Error(ERRCODE_DUPLICATE_COLUMN,
                                "Field already exists: " + pg::quoted(name) + " in " +
                                    target_.name())
                    .detail("In sync_mode " + pg::quoted(layout_.mode) +
                            " this field steers the replay, and is not copied.")
                    .hint("ALTER TABLE " + target_.name() + " DROP COLUMN " +
                          pg::sql_identifier(name) + "; or, to keep a log of the changes, " +
                          setup_.set_mode_command("none"));
        }
    }

    void refuse_unfilled_choices() const
    {
        for (const AttrNumber column : chosen_)
            if (!fills_.contains(column) && target_.column(column)->attgenerated == '\0')
                throw pg::Error(ERRCODE_UNDEFINED_COLUMN,
                                "source " + setup_.sync.source_name + " has no column for " +
                                    pg::quoted(target_.column_name(column)))
                    .hint("Take it out of the property datahub_columns, or give it a mapping.");
        if (fills_.empty())
            throw pg::Error(ERRCODE_UNDEFINED_COLUMN, "no column of " + setup_.sync.source_name +
                                                          " has a match in " + target_.name())
                .hint("Columns match by name. For others, set the sync's property \"mapping\".");
    }

    pg::Error import_field_not_found(const std::vector<const SourceColumn *> &missing) const
    {
        std::vector<std::string> names;
        std::vector<std::string> additions;
        for (const SourceColumn *column : missing) {
            names.push_back(pg::quoted(column->name));
            additions.push_back(
                "ADD COLUMN " +
                pg::sql_identifier(std::string(layout_.strip_prefix(column->name))) + " " +
                pg::type_name(column->type, column->typmod));
        }
        const Layout *likely = recognize_layout(field_names(setup_.source));
        return pg::Error(ERRCODE_UNDEFINED_COLUMN,
                         "Import field not found in dest schema: " + client::join(names))
            .detail("Source " + setup_.sync.source_name + " has columns that " + target_.name() +
                    " lacks.")
            .hint(likely != nullptr && likely != &layout_
                      ? "The topic is a change stream: " + setup_.set_mode_command(likely->mode)
                      : "ALTER TABLE " + target_.name() + " " + client::join(additions) +
                            "; or name the columns to fill in the property datahub_columns.");
    }

    const Setup &setup_;
    const Target &target_;
    const Layout &layout_;
    const ColumnIndex index_;
    std::vector<AttrNumber> chosen_;
    std::vector<const SourceColumn *> outranked_;
    std::map<AttrNumber, Fill> fills_;
};

} // namespace

std::vector<Fill> match_columns(const Setup &setup)
{
    return Matcher(setup).match();
}

AttrNumber find_column(const Target &target, std::string_view name)
{
    return ColumnIndex(target).find(name);
}

AttrNumber require_column(const Target &target, const std::string &name)
{
    std::vector<std::string> names;
    for (const AttrNumber column : target.columns())
        if (NameStr(target.column(column)->attname) == name)
            return column;
    if (const AttrNumber column = find_column(target, name); column != InvalidAttrNumber)
        return column;
    for (const AttrNumber column : target.columns())
        names.push_back(target.column_name(column));
    throw pg::Error(ERRCODE_UNDEFINED_COLUMN,
                    "Import field not found in dest schema: " + pg::quoted(name))
        .detail("The columns of " + target.name() + " are: " + client::join(names) + ".")
        .hint("Correct the name in the property \"columns\" or \"mapping\". Names are separated "
              "by plain commas.");
}

Fill parse_mapping(const MappedColumn &mapped, Oid source, const Target &target)
{
    const AttrNumber number = require_column(target, mapped.column);
    const Form_pg_attribute column = target.column(number);
    if (column->attgenerated != '\0')
        throw pg::Error(ERRCODE_GENERATED_ALWAYS,
                        "cannot map to generated column " + pg::quoted(mapped.column))
            .hint("Take it out of the mapping: PostgreSQL computes it.");
    Expr *given = parse_expression(mapped.expression, source);
    Expr *converted = convert_expression(given, column->atttypid, column->atttypmod);
    if (converted == nullptr)
        throw type_mismatch("expression " + mapped.expression,
                            pg::call([&] { return exprType(reinterpret_cast<Node *>(given)); }),
                            target, number);
    return {number, nullptr, converted};
}

bool is_extra(const Layout &layout, const SourceColumn &column)
{
    return column.origin == Origin::Field && layout.is_extra(column.field);
}

std::vector<std::string> field_names(const Source &source)
{
    std::vector<std::string> names;
    for (const SourceColumn &column : source.columns)
        if (column.origin == Origin::Field)
            names.push_back(column.field);
    return names;
}

pg::Error type_mismatch(const std::string &from, Oid from_type, const Target &target,
                        AttrNumber column)
{
    const std::string name = target.column_name(column);
    const Form_pg_attribute form = target.column(column);
    return pg::Error(ERRCODE_DATATYPE_MISMATCH,
                     "Column type not match: " + pg::quoted(name) + " in " + target.name())
        .detail("There is no conversion from " + from + ", of type " + pg::type_name(from_type) +
                ", to " + pg::type_name(form->atttypid, form->atttypmod) + ".")
        .hint("ALTER TABLE " + target.name() + " ALTER COLUMN " + pg::sql_identifier(name) +
              " TYPE " + pg::type_name(from_type) + " USING " + pg::sql_identifier(name) +
              "::text::" + pg::type_name(from_type) +
              "; or convert the value in the sync's property \"mapping\".");
}

} // namespace datahub::sync
