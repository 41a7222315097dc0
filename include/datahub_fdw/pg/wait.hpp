// Waiting for the DataHub client without missing a cancel.
#pragma once

#include "datahub_fdw/client/client.hpp"
#include "datahub_fdw/pg/error.hpp"

namespace datahub::pg {

// The way to make a client: it sees to it that the client's thread stops before the process exits.
client::Client open_client(const client::Settings &settings);

// What pg_stat_activity shows, on versions that have named wait events.
enum class WaitEvent { Reply, Records, Launcher };

// Sleeps until the client has news, the latch is set or the timeout passes, then takes interrupts.
// It may return for no reason, so look at what you wait for before each call.
void wait_for_news(WaitEvent event = WaitEvent::Reply,
                   std::optional<std::chrono::milliseconds> timeout = std::nullopt);

// CHECK_FOR_INTERRUPTS for C++ code.
void check_for_interrupts();

template <class T>
T await(client::Future<T> future)
{
    while (!future.ready())
        wait_for_news();
    return future.get();
}

} // namespace datahub::pg
