#include "datahub_fdw/replay/pace.hpp"

extern "C" {
#include "common/hashfn.h"
#include "utils/datum.h"
}

namespace datahub::sync {
namespace {

// After a failure, another may be near, and all that is written before it is written in vain.
constexpr size_t shortest_span = 16;
// This leaves some of PostgreSQL's 64 for the bookkeeping.
constexpr int most_attempts = 60;
// So few of one row are cheap, and may be only rows that share a counter.
constexpr uint8 free_versions = 8;
constexpr size_t version_counters = 1 << 16;

uint32 hash_key(const Target &target, const Row &row)
{
    uint32 hash = target.relid();
    for (const Target::KeyColumn &key : target.key()) {
        const Form_pg_attribute form = target.column(key.number);
        const Datum value = row.values[key.number - 1];
        if (row.nulls[key.number - 1])
            continue;
        const void *bytes = form->attbyval ? &value : static_cast<void *>(DatumGetPointer(value));
        const Size size = form->attbyval ? sizeof(Datum) : datumGetSize(value, false, form->attlen);
        hash = hash_combine(
            hash, hash_bytes(static_cast<const unsigned char *>(bytes), static_cast<int>(size)));
    }
    return hash;
}

} // namespace

void Pace::note_clean_span()
{
    span_ = std::min(longest_span, span_ * 2);
}

void Pace::note_bad_change(size_t distance)
{
    span_ = std::clamp(distance / 4, shortest_span, longest_span);
}

void Pace::begin_transaction()
{
    attempts_ = 0;
    forget_versions();
}

void Pace::note_attempt(bool was_kept)
{
    attempts_++;
    if (!was_kept)
        forget_versions();
}

void Pace::note_version(const Target &target, const Row &row, bool may_recheck)
{
    if (!may_commit_)
        return;
    versions_.resize(version_counters);
    const uint8 versions = ++versions_[hash_key(target, row) % version_counters];
    cost_of_repeats_ += std::max(0, versions - free_versions);
    // A row that is hotter than this would be checked again however soon we commit.
    if (may_recheck && versions == 2)
        cost_of_repeats_ += cost_of_recheck;
}

bool Pace::wants_commit() const
{
    return repeats_are_costly() || (may_commit_ && attempts_ >= most_attempts);
}

void Pace::forget_versions()
{
    versions_.clear();
    cost_of_repeats_ = 0;
}

} // namespace datahub::sync
