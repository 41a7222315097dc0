#include "datahub_fdw/replay/applier.hpp"
#include "datahub_fdw/catalog/error_policy.hpp"
#include "datahub_fdw/pg/scope.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/replay/table_faults.hpp"
#include "datahub_fdw/replay/value_warnings.hpp"

namespace datahub::sync {
namespace {

bool is_bad_record(const AttemptPlace &place, const pg::Error &error)
{
    const int category = ERRCODE_TO_CATEGORY(error.sqlstate());
    switch (place.stage) {
    case AttemptPlace::Stage::Routing:
        // Only a name can be at fault here. All else is about the target or the properties.
        return category == ERRCODE_DATA_EXCEPTION || category == ERRCODE_PROGRAM_LIMIT_EXCEEDED;
    case AttemptPlace::Stage::Building:
        // Some input functions report bad text in these ways too.
        return is_about_values(error) ||
               (!place.build.in_expression && (error.sqlstate() == ERRCODE_SYNTAX_ERROR ||
                                               error.sqlstate() == ERRCODE_STATEMENT_TOO_COMPLEX));
    default:
        return is_about_values(error) && !would_fail_for_any_row(*place.plan, error);
    }
}

// A column's type is never altered for the user, so an error says how.
void suggest_wider_type(const AttemptPlace &place, pg::Error &error)
{
    const Member &member = *place.build.member;
    const Target &target = place.plan->target;
    const Form_pg_attribute column = target.column(target.find_column(place.build.column));
    const Oid wide = column_type_for(
        member, place.build.image[&member - place.build.event->table->members.data()]);
    if (error.hint().empty() && (wide != column->atttypid || column->atttypmod >= 0))
        error.hint(fmt::format("If the column was changed upstream: {}",
                               alter_type_command(target, column->attnum, wide)));
}

Failure describe(const Unit &change, const AttemptPlace &place, pg::Error error)
{
    const bool bad_record = is_bad_record(place, error);
    const bool building = place.stage == AttemptPlace::Stage::Building;
    if (building && bad_record && place.build.member != nullptr)
        suggest_wider_type(place, error);
    return {change,
            building && place.build.entry ? place.build.entry : change.last(),
            place.plan != nullptr && place.plan->properties.is_mirror ? place.plan->target.name()
                                                                      : "",
            building && place.build.column != nullptr ? place.build.column : "",
            std::move(error),
            bad_record};
}

} // namespace

std::string Failure::summary() const
{
    return fmt::format("{}{}{}{}{}", table.empty() ? "" : fmt::format("table {}: ", table),
                       column.empty() ? "" : fmt::format("column {}: ", pg::quoted(column)),
                       error.message(), error.detail().empty() ? "" : "\n", error.detail());
}

size_t Applier::apply(std::span<const Unit> changes,
                      const std::function<bool(const Failure &)> &on_failure)
{
    size_t done = 0;
    size_t clean_from = 0;
    size_t suspects_begin = 0; // while done < suspects_end, one of these changes is likely to fail
    size_t suspects_end = 0;
    AttemptPlace place;
    ValueWarnings warnings(router_.config(), place);
    while (done < changes.size() && !pace_.wants_commit()) {
        size_t end = std::min(changes.size(), done + pace_.span());
        if (done < suspects_begin)
            end = suspects_begin;
        else if (done < suspects_end)
            end = done + std::max<size_t>(1, (suspects_end - done) / 2);

        place = {};
        size_t taken = 0;
        std::optional<pg::Error> error = pg::attempt([&] {
            taken = Attempt::run(router_, pace_, later_, changes.subspan(done, end - done), place);
        });
        pace_.note_attempt(!error);
        if (!error) {
            router_.keep();
            later_.keep();
            if (done >= suspects_end)
                pace_.note_clean_span();
            done += taken;
            continue;
        }
        if (is_environmental(*error) || (place.plan == nullptr && place.change == nullptr))
            throw pg::Error(*error);
        const std::optional<Failure> failure =
            end - done == 1 ? std::optional(describe(changes[done], place, std::move(*error)))
                            : std::nullopt;
        router_.roll_back();
        later_.roll_back();
        if (!failure) {
            // If the changes before a suspect fail too, halving is the surer way.
            const Unit *suspect = place.change != nullptr ? place.change
                                  : done >= suspects_end  ? place.suspect
                                                          : nullptr;
            suspects_begin = suspect != nullptr ? suspect - changes.data() : done;
            suspects_end = suspect != nullptr ? suspects_begin + 1 : end;
        } else if (on_failure(*failure)) {
            pace_.note_bad_change(done - clean_from);
            suspects_end = clean_from = ++done;
        } else {
            break;
        }
    }
    warnings.store();
    router_.save();
    return done;
}

void Applier::watch(const Unit &change, int64 letter)
{
    std::optional<std::vector<Watch>> watches;
    // A version may be the value that does not convert.
    for (const bool with_versions : {true, false}) {
        AttemptPlace place;
        const ValueWarnings unheard(router_.config(), place);
        const std::optional<pg::Error> error = pg::attempt([&] {
            watches = Attempt::find_watches(router_, later_, change, with_versions, place);
            throw pg::Error(ERRCODE_SUCCESSFUL_COMPLETION, "this only rolls back");
        });
        later_.roll_back();
        router_.roll_back();
        if (watches)
            break;
        if (is_environmental(error.value()))
            throw pg::Error(*error);
    }
    later_.start(letter, watches.value_or(std::vector<Watch>()));
}

} // namespace datahub::sync
