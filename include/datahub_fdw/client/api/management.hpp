// What the calls that manage projects, topics and subscriptions have in common.
#pragma once

#include <string_view>

#include "datahub_fdw/client/api/session.hpp"
#include "datahub_fdw/client/io/loop.hpp"

namespace datahub::client {

// Throws BadSetting, with the rule that the name breaks. `what` is "project", "topic" or "field".
// Names that already exist only need to pass check_name().
void check_new_name(std::string_view what, std::string_view name);

// Keeps the session and the arguments alive for a call that takes them by reference.
template <class T, class... Parameters, class... Arguments>
Task<T> own_arguments(Task<T> (*call)(Session &, Parameters...), std::shared_ptr<Session> session,
                      Arguments... arguments)
{
    co_return co_await call(*session, arguments...);
}

// Runs the call on the I/O thread.
template <class Call, class... Arguments>
auto start(const std::shared_ptr<Session> &session, Call call, Arguments... arguments)
{
    return launch(own_arguments(call, session, std::move(arguments)...));
}

// Returns a default for an empty comment, and cuts a long one to the service's limit.
std::string_view fit_comment(std::string_view comment);

// These are calls whose reply has no content.
Task<> change(Session &session, Request request);
Task<> remove(Session &session, Request request);

} // namespace datahub::client
