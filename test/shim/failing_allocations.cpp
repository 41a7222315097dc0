// Makes chosen allocations fail during CALL datahub.sync. See test_sync_out_of_memory.py.
//
// The server preloads this library, so that it replaces malloc for PostgreSQL, C++ and libcurl
// alike. Most pallocs never reach malloc, so it can also replace the allocator of memory contexts.
// The test points datahub.sync at sync_with_failures(), which calls the real procedure.
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>

#include <execinfo.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "datahub_fdw/pg/postgres.hpp"

extern "C" {
#include "access/xact.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#if PG_VERSION_NUM >= 170000
#include "utils/memutils_internal.h"
#endif

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
}

// The programs that start the server load this library too.
#pragma weak CritSectionCount
#pragma weak DateOrder
#pragma weak ErrorContext
#pragma weak PG_exception_stack
#pragma weak TopMemoryContext
#pragma weak error_context_stack

namespace {

enum class Scope { None, Palloc, BackendMalloc, ClientMalloc };

Scope planned = Scope::None;
int64 first_failure = 0;
int64 failures = 0;

std::atomic<Scope> active{Scope::None};
std::atomic<int64> allocations{0};
pthread_t backend;
bool state_was_restored = true;

// The stack of the first allocation that failed.
std::array<void *, 24> frames;
int frame_count = 0;

bool next_fails()
{
    const int64 number = allocations++;
    if (number == first_failure)
        frame_count = backtrace(frames.data(), frames.size());
    return number >= first_failure && number < first_failure + failures;
}

// Tells the log who took no notice of a failure.
void report_crash(int number)
{
    backtrace_symbols_fd(frames.data(), frame_count, STDERR_FILENO);
    signal(number, SIG_DFL);
    raise(number);
}

bool malloc_fails()
{
    const Scope scope = active;
    if (scope != Scope::BackendMalloc && scope != Scope::ClientMalloc)
        return false;
    const bool in_backend = pthread_equal(pthread_self(), backend) != 0;
    if (in_backend != (scope == Scope::BackendMalloc) || !next_fails())
        return false;
    errno = ENOMEM;
    return true;
}

// PostgreSQL keeps memory in reserve for reporting an error, and for critical sections.
bool palloc_fails(MemoryContext context)
{
    return active == Scope::Palloc && context != ErrorContext && CritSectionCount == 0 &&
           next_fails();
}

decltype(MemoryContextMethods::alloc) real_alloc = nullptr;

#if PG_VERSION_NUM >= 170000
void *failing_alloc(MemoryContext context, Size size, int flags)
{
    return palloc_fails(context) ? MemoryContextAllocationFailure(context, size, flags)
                                 : real_alloc(context, size, flags);
}
#else
void *failing_alloc(MemoryContext context, Size size)
{
    return palloc_fails(context) ? nullptr : real_alloc(context, size);
}
#endif

void replace_context_allocator()
{
    if (real_alloc != nullptr)
        return;
    auto *slot = &const_cast<MemoryContextMethods *>(TopMemoryContext->methods)->alloc;
    const uintptr_t page_size = getpagesize();
    const uintptr_t page = reinterpret_cast<uintptr_t>(slot) / page_size * page_size;
    if (mprotect(reinterpret_cast<void *>(page), page_size, PROT_READ | PROT_WRITE) != 0)
        elog(ERROR, "could not make the methods of memory contexts writable: %m");
    real_alloc = std::exchange(*slot, failing_alloc);
}

// What the caller of a failed procedure relies on, when it rolls back one level.
struct State {
    State() { GetUserIdAndSecContext(&user, &security); }
    bool operator==(const State &) const = default;

    int depth = GetCurrentTransactionNestLevel();
    bool in_transaction = IsTransactionState();
    Oid user = InvalidOid;
    int security = 0;
    int date_order = DateOrder; // a setting that a sync changes
    // A call that may commit gives up its snapshot.
    Snapshot snapshot = IsSubTransaction() && ActiveSnapshotSet() ? GetActiveSnapshot() : nullptr;
};

} // namespace

extern "C" {

PG_MODULE_MAGIC;

PGDLLEXPORT void *malloc(size_t size) noexcept
{
    return malloc_fails() ? nullptr : __libc_malloc(size);
}

PGDLLEXPORT void *calloc(size_t nmemb, size_t size) noexcept
{
    return malloc_fails() ? nullptr : __libc_calloc(nmemb, size);
}

PGDLLEXPORT void *realloc(void *ptr, size_t size) noexcept
{
    return malloc_fails() ? nullptr : __libc_realloc(ptr, size);
}

// plan_failures(scope, first, count) applies to the next call of the sync.
PGDLLEXPORT Datum plan_failures(PG_FUNCTION_ARGS);
PG_FUNCTION_INFO_V1(plan_failures);
Datum plan_failures(PG_FUNCTION_ARGS)
{
    replace_context_allocator();
    frame_count = backtrace(frames.data(), 1); // Its first call allocates.
    signal(SIGSEGV, report_crash);
    signal(SIGABRT, report_crash);
    planned = static_cast<Scope>(PG_GETARG_INT32(0));
    first_failure = PG_GETARG_INT32(1);
    failures = PG_GETARG_INT32(2);
    PG_RETURN_VOID();
}

// Returns how many allocations the last call made, or NULL if it did not restore the State.
PGDLLEXPORT Datum allocations_made(PG_FUNCTION_ARGS);
PG_FUNCTION_INFO_V1(allocations_made);
Datum allocations_made(PG_FUNCTION_ARGS)
{
    if (!state_was_restored)
        PG_RETURN_NULL();
    PG_RETURN_INT64(allocations);
}

PGDLLEXPORT Datum sync_with_failures(PG_FUNCTION_ARGS);
PG_FUNCTION_INFO_V1(sync_with_failures);
Datum sync_with_failures(PG_FUNCTION_ARGS)
{
    const auto sync = reinterpret_cast<PGFunction>(
        load_external_function("$libdir/datahub_fdw", "datahub_sync", true, nullptr));
    const State before;
    backend = pthread_self();
    allocations = 0;
    active = std::exchange(planned, Scope::None);
    PG_TRY();
    {
        sync(fcinfo);
    }
    PG_FINALLY();
    {
        active = Scope::None;
        state_was_restored = State() == before;
    }
    PG_END_TRY();
    PG_RETURN_VOID();
}
}
