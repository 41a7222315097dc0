// Memory contexts from C++.
#pragma once

#include "datahub_fdw/pg/error.hpp"

namespace datahub::pg {

// Makes a T that is destroyed when the context is reset or deleted, which includes an abort.
// ~T must not call PostgreSQL.
template <class T, class... Arguments>
T *make_in(MemoryContext context, Arguments &&...arguments)
{
    auto object = std::make_unique<T>(std::forward<Arguments>(arguments)...);
    call([&] {
        auto *callback = static_cast<MemoryContextCallback *>(
            MemoryContextAllocZero(context, sizeof(MemoryContextCallback)));
        callback->func = [](void *p) { delete static_cast<T *>(p); };
        callback->arg = object.get();
        MemoryContextRegisterResetCallback(context, callback);
    });
    return object.release();
}

// Switches CurrentMemoryContext for a scope.
class UseMemory {
public:
    explicit UseMemory(MemoryContext context) : previous_(MemoryContextSwitchTo(context)) {}
    ~UseMemory() { MemoryContextSwitchTo(previous_); }
    UseMemory(const UseMemory &) = delete;
    UseMemory &operator=(const UseMemory &) = delete;

private:
    MemoryContext previous_;
};

// A child of CurrentMemoryContext for the length of a scope.
//
// When an exception ends the scope, the context is left to its parent, since the abort that
// follows may still look at what PostgreSQL put there. So the parent must be short-lived.
class ScratchMemory {
public:
    ScratchMemory();
    ~ScratchMemory();
    ScratchMemory(const ScratchMemory &) = delete;
    ScratchMemory &operator=(const ScratchMemory &) = delete;

    MemoryContext get() const { return context_; }
    void reset();

private:
    MemoryContext context_;
    int exceptions_ = std::uncaught_exceptions();
};

} // namespace datahub::pg
