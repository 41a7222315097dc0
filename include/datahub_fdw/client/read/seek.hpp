// Finding a cursor for a position, or the reason that there is none.
#pragma once

#include "datahub_fdw/client/read/read_context.hpp"
#include "datahub_fdw/client/read/sequencer.hpp"

namespace datahub::client {

// A cursor at the start of the wanted record's sequence or before it. Gives nothing if the shard
// changed meanwhile. Throws Gap, PastEnd and TopicRecreated.
Task<std::optional<std::string>> seek(ReadContext &context, int shard, const Sequencer &sequencer);

// The same, but if the wanted record has expired it moves the sequencer to the oldest one. On a
// busy shard that too expires before it is read, so each further move goes a growing `margin` past.
Task<std::optional<std::string>> seek_or_oldest(ReadContext &context, int shard,
                                                Sequencer &sequencer,
                                                std::optional<int64_t> &margin);

// Measures the shard, and throws the same if the wanted record is not, and will not be, in it.
Task<Measure> locate(ReadContext &context, int shard, const Sequencer &sequencer);

Error gap_error(const TopicRef &ref, int shard, int64_t wanted, int64_t oldest);

} // namespace datahub::client
