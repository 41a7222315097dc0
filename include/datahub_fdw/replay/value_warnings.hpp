// Turns the doubts of conversions into lasting warnings.
//
// Values are converted in a subtransaction that may be rolled back, so the warnings wait here.
#pragma once

#include "datahub_fdw/catalog/sync_config.hpp"
#include "datahub_fdw/replay/evaluator.hpp"
#include "datahub_fdw/value/reporter.hpp"

namespace datahub::sync {

class ValueWarnings : public value::Reporter {
public:
    // `place` says at each moment which value is being converted.
    ValueWarnings(const SyncConfig &config, const Place &place) : config_(config), place_(place) {}

    // Call it outside the subtransactions.
    void store() const;

    bool has_warned(value::Doubt doubt) const override;
    void warn(value::Doubt doubt, pg::Error warning) override;
    std::string command_to_set(const ValueOptions &options, const char *option,
                               const char *value) const override;

private:
    struct Waiting {
        value::Doubt doubt;
        Oid target;
        std::string column;
        std::string about;
        pg::Error warning;
    };

    Oid target() const;
    const char *column() const { return place_.column != nullptr ? place_.column : ""; }

    const SyncConfig &config_;
    const Place &place_;
    std::vector<Waiting> waiting_;
};

// Settings of a sync that are valid, but probably give wrong values.

// For datahub.check.
std::vector<pg::Error> doubtful_value_settings(const SyncConfig &config);

// The same as lasting warnings. They outlast their cause, since the rows written meanwhile do.
void warn_of_value_settings(const SyncConfig &config);

} // namespace datahub::sync
