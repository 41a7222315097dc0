#include "datahub_fdw/worker/flags.hpp"

extern "C" {
#include "storage/lock.h"
}

namespace datahub::worker {
namespace {

LOCKTAG tag_of(Flag flag, Oid database)
{
    // This spells "DH". The advisory locks of SQL have 1 or 2 in this field.
    constexpr uint16 lock_space = 0x4448;
    LOCKTAG tag;
    SET_LOCKTAG_ADVISORY(tag, database, 0, static_cast<uint32>(flag), lock_space);
    return tag;
}

void lock(Flag flag, Oid database, LOCKMODE mode)
{
    const LOCKTAG tag = tag_of(flag, database);
    pg::call([&] { LockAcquire(&tag, mode, false, false); });
}

} // namespace

void raise_flag(Flag flag, Oid database)
{
    lock(flag, database, ShareLock);
}

void raise_flag_alone(Flag flag, Oid database)
{
    lock(flag, database, ExclusiveLock);
}

bool is_raised(Flag flag, Oid database)
{
    const LOCKTAG tag = tag_of(flag, database);
    // This mode conflicts with both modes above, but not with another call of is_raised().
    return pg::call([&] {
        if (LockAcquire(&tag, RowExclusiveLock, true, true) == LOCKACQUIRE_NOT_AVAIL)
            return true;
        LockRelease(&tag, RowExclusiveLock, true);
        return false;
    });
}

} // namespace datahub::worker
