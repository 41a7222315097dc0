// Which sync_mode reads a topic, as its fields and its newest records show.
#pragma once

#include "datahub_fdw/source/source.hpp"
#include "datahub_fdw/sync/decode/format.hpp"

namespace datahub::check {

// It is "none" unless the topic is in a format that is known, and empty if it has no record to
// tell by. Reads from the topic, and throws if that fails.
std::string_view fitting_mode(const Source &source, const client::TopicSurvey &survey,
                              const sync::FormatOptions &options);

} // namespace datahub::check
