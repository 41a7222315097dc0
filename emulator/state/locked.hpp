#pragma once

#include <mutex>

namespace datahub::emulator {

// A value that can only be reached while its mutex is held.
template <typename Value>
class Locked {
public:
    class Guard {
    public:
        explicit Guard(Locked &owner) : lock_(owner.mutex_), value_(owner.value_) {}
        Value *operator->() const { return &value_; }
        Value &operator*() const { return value_; }

    private:
        std::lock_guard<std::mutex> lock_;
        Value &value_;
    };

    Guard lock() { return Guard(*this); }

private:
    std::mutex mutex_;
    Value value_;
};

} // namespace datahub::emulator
