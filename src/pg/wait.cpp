#include <array>

#include "datahub_fdw/client/future.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/wait.hpp"

extern "C" {
#include "storage/fd.h"
#include "storage/ipc.h"
#include "storage/latch.h"
}

namespace datahub::pg {
namespace {

uint32 wait_event_id(WaitEvent event)
{
    static constexpr std::array names{"DataHubReply", "DataHubRecords", "DataHubLauncher"};
    static std::array<uint32, names.size()> ids{};
    const auto index = static_cast<size_t>(event);
    if (ids[index] == 0)
        ids[index] = named_wait_event(names[index]);
    return ids[index];
}

// PostgreSQL may use up all file descriptors unless some are reserved for libcurl's sockets.
// Extensions may reserve a third of max_safe_fds in all, so we take at most half of that.
void reserve_descriptors()
{
    constexpr int wanted = 48;
    for (int i = 0; i < std::min(wanted, max_safe_fds / 6); i++)
        ReserveExternalFD();
}

} // namespace

client::Client open_client(const client::Settings &settings)
{
    // A FATAL error exits without unwinding, and OpenSSL must not be torn down under the thread.
    static bool registered = false;
    if (!registered) {
        call([] {
            on_proc_exit([](int, Datum) { client::shutdown(); }, 0);
            reserve_descriptors();
        });
        registered = true;
    }
    return client::Client(settings);
}

void wait_for_news(WaitEvent event, std::optional<std::chrono::milliseconds> timeout)
{
    const int socket = client::wakeup_fd();
    const int events =
        WL_LATCH_SET | WL_SOCKET_READABLE | WL_EXIT_ON_PM_DEATH | (timeout ? WL_TIMEOUT : 0);
    const long milliseconds = timeout ? std::clamp<long>(timeout->count(), 0, INT_MAX) : -1;
    call([&] {
        // Whoever reset the latch last may have left an interrupt pending.
        CHECK_FOR_INTERRUPTS();
        WaitLatchOrSocket(MyLatch, events, socket, milliseconds, wait_event_id(event));
        ResetLatch(MyLatch);
        CHECK_FOR_INTERRUPTS();
    });
    client::clear_wakeups();
}

void check_for_interrupts()
{
    if (INTERRUPTS_PENDING_CONDITION())
        call([] { CHECK_FOR_INTERRUPTS(); });
}

} // namespace datahub::pg
