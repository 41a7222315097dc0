// The client's one I/O thread, as its callers see it.
//
// The thread starts with the first request. It blocks all signals and never calls PostgreSQL.
// No call of the client blocks, destructors included, so the caller does all the waiting:
//
//     for (;;) {
//         clear_wakeups();
//         if (future.ready()) break;
//         wait until wakeup_fd() is readable, or for an interrupt;
//     }
//
// The client's objects are for use by one thread, and do not survive a fork.
#pragma once

namespace datahub::client {

// Readable when any Future, ShardFeed or Publisher has news. The same for the process's life.
int wakeup_fd();

// Makes wakeup_fd() unreadable until there is more news. Call it before looking, not after.
void clear_wakeups();

// For process exit. Stops the I/O thread promptly, so that it is out of libcurl and OpenSSL before
// their exit handlers run. Live objects may still be destroyed, but make no more progress.
void shutdown() noexcept;

} // namespace datahub::client
