// The warnings about values that a scan or a sync would give, as far as they can be told ahead.
#pragma once

#include "datahub_fdw/pg/error.hpp"
#include "datahub_fdw/source/source.hpp"

namespace datahub::check {

// Looks at the sync's settings, and at the times in the topic's newest records.
// The messages and hints hold no value of a record.
std::vector<pg::Error> doubts_about_values(const Source &source, const client::TopicSurvey &survey,
                                           std::optional<Oid> target);

} // namespace datahub::check
