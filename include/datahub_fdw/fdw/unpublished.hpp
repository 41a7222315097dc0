// The rows that the current transaction will publish if it commits.
#pragma once

#include "datahub_fdw/client/write/outbox.hpp"
#include "datahub_fdw/source/source.hpp"

namespace datahub::fdw {

// A topic, with the credentials and options that a statement had for it. It refers to no catalog,
// so nothing that is altered or dropped later affects the rows.
struct Destination;

// The statements of a transaction share one where they can, which saves describing the topic.
std::shared_ptr<Destination> open_destination(const Source &source, client::PublishOptions options);
const client::Topic &topic_of(const Destination &destination);

// Copies the record. Throws if the service could not take it.
void publish_at_commit(const std::shared_ptr<Destination> &destination,
                       const client::OutgoingRecord &record);

bool holds_unpublished_rows();

// These throw if the transaction holds rows for the topic. `action` is a verb for the message.
// The first describes the topic if it must.
void refuse_if_unpublished(const char *action, const Source &source);
void refuse_if_unpublished(const char *action, const Source &source, const client::Topic &topic);

// For _PG_init. It may ereport.
void install_publishing_callbacks();

} // namespace datahub::fdw
