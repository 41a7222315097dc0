// INSERT and COPY into a foreign table.
#pragma once

#include "datahub_fdw/client/write/outbox.hpp"
#include "datahub_fdw/source/source.hpp"

namespace datahub::fdw {

client::PublishOptions load_publish_options(const Source &source);

} // namespace datahub::fdw
