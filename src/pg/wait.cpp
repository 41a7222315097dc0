#include <array>

#include "datahub_fdw/client/error.hpp"
#include "datahub_fdw/client/future.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/text.hpp"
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

// The SQLSTATE of each way in which the DataHub client fails.

namespace {

// None is of class 22 or 23, because a sync blames those errors on the record.
int sqlstate_of(client::ErrorKind kind)
{
    using enum client::ErrorKind;
    switch (kind) {
    case NameLookup:
    case Network:
    case Tls:
        return ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION;
    case Timeout:
    case ServiceUnwell:
        return ERRCODE_CONNECTION_FAILURE;
    case Throttled:
        return ERRCODE_INSUFFICIENT_RESOURCES;
    case ShardUnavailable:
        return ERRCODE_OBJECT_IN_USE;
    case BadReply:
        return ERRCODE_PROTOCOL_VIOLATION;
    case LimitExceeded:
        return ERRCODE_PROGRAM_LIMIT_EXCEEDED;
    case Unauthorized:
        return ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION;
    case NoPermission:
        return ERRCODE_INSUFFICIENT_PRIVILEGE;
    case NoSuchProject:
        return ERRCODE_FDW_SCHEMA_NOT_FOUND;
    case NoSuchTopic:
        return ERRCODE_FDW_TABLE_NOT_FOUND;
    case NoSuchShard:
        return ERRCODE_UNDEFINED_OBJECT;
    case AlreadyExists:
        return ERRCODE_DUPLICATE_OBJECT;
    case Rejected:
        return ERRCODE_FDW_ERROR;
    case Unsupported:
        return ERRCODE_FEATURE_NOT_SUPPORTED;
    case BadSetting:
        return ERRCODE_FDW_INVALID_ATTRIBUTE_VALUE;
    case Gap:
    case PastEnd:
    case TopicRecreated:
        return ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE;
    }
    return ERRCODE_FDW_ERROR;
}

} // namespace

Error::Error(const client::Error &error)
    : Error(sqlstate_of(error.kind()), printable(error.message()))
{
    detail_ = printable(error.detail());
    hint_ = printable(error.hint());
    passing_outage_ = error.passing();
}

} // namespace datahub::pg
