// How a conversion warns about a value, and how it words a hint.
//
// A conversion knows what is wrong with a value, but not where the value is, nor who will read the
// message. The scan or sync that runs it knows both, and says so by keeping a Reporter alive. Only
// a doubtful value reaches the reporter, so ordinary ones pay nothing for it.
#pragma once

#include "datahub_fdw/pg/error.hpp"
#include "datahub_fdw/value/options.hpp"

namespace datahub::value {

// The reasons why a converted value may be wrong. Each is reported once for a column.
enum class Doubt { DateOrder, TimeZone, TimeUnit, Escapes, ChangedKey, Century };

// The one that was made last serves all conversions until it is destroyed.
class Reporter {
public:
    Reporter() : outer_(std::exchange(current_, this)) {}
    virtual ~Reporter() { current_ = outer_; }
    Reporter(const Reporter &) = delete;
    Reporter &operator=(const Reporter &) = delete;

    static Reporter *current() { return current_; }

    // These two are about the column that is being converted.
    virtual bool has_warned(Doubt doubt) const = 0;
    virtual void warn(Doubt doubt, pg::Error warning) = 0;

    // SQL that gives one of the options this value. It is empty if there is none.
    virtual std::string command_to_set(const ValueOptions & /*options*/, const char * /*option*/,
                                       const char * /*value*/) const
    {
        return {};
    }

private:
    static inline Reporter *current_ = nullptr;
    Reporter *const outer_;
};

// The rest is for conversions, inside pg::call. Every doubt passes through the first two.

// Ask this first, to save making the texts again for every row.
bool should_warn(Doubt doubt);
void warn(Doubt doubt, const char *message, const char *detail, const char *hint);

// A hint: "<purpose>, set <option>: <command>".
const char *hint_to_set(const ValueOptions &options, const char *purpose, const char *option,
                        const char *value);

} // namespace datahub::value
