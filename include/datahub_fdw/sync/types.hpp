// The small types that all stages of a sync share.
#pragma once

#include <cstdint>

namespace datahub::sync {

using SyncId = int32_t;

// The session_replication_role under which rows are written. Unset, it is that of the session.
enum class ApplyAs { Origin, Replica };

// The shards that one runner reads: those whose id modulo count is index.
struct ShardSubset {
    int index = 0;
    int count = 1;

    bool has(int shard) const { return shard % count == index; }
    bool operator==(const ShardSubset &) const = default;
};

struct Totals {
    int64_t records = 0; // applied or passed over, but not rejected
    int64_t rejected = 0;
    int64_t lost = 0;
    int64_t transactions = 0;

    Totals &operator+=(const Totals &more)
    {
        records += more.records;
        rejected += more.rejected;
        lost += more.lost;
        transactions += more.transactions;
        return *this;
    }
};

} // namespace datahub::sync
