// Where a runner gets its transactions from: a CALL, or a background worker.
#pragma once

#include <functional>

namespace datahub::sync {

class Transactions {
public:
    virtual ~Transactions() = default;
    // Runs body with an active snapshot and a short-lived CurrentMemoryContext, then commits.
    // If either throws, it rolls back and throws that on.
    virtual void run(const std::function<void()> &body) = 0;
    // False inside a transaction block, where the work joins the caller's transaction.
    virtual bool commits() const = 0;
};

} // namespace datahub::sync
