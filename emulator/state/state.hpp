#pragma once

#include "state/faults.hpp"
#include "state/keys.hpp"
#include "state/locked.hpp"
#include "state/page_cache.hpp"
#include "state/stats.hpp"
#include "store/store.hpp"

#include <atomic>

namespace datahub::emulator {

// Everything that requests share. No code holds two of the locks at once.
struct State {
    State(const std::string &access_id, const std::string &secret)
        : first_keys{{access_id, Key{secret}}}
    {
        *keys.lock() = first_keys;
    }

    const Keys first_keys;
    Locked<Store> store;
    Locked<Keys> keys;
    Locked<FaultRules> faults;
    Locked<Stats> stats;
    PageCache cache;
    std::atomic<size_t> stalled = 0;
};

} // namespace datahub::emulator
