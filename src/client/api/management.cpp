#include "datahub_fdw/client/api/management.hpp"

#include "datahub_fdw/client/codec/json.hpp"
#include "datahub_fdw/client/text.hpp"

namespace datahub::client {

// The API reference lists the comment as required.
std::string_view fit_comment(std::string_view comment)
{
    if (trim(comment).empty())
        return "created by datahub_fdw";
    return utf8_prefix(comment, limits::comment_bytes);
}

Task<> change(Session &session, Request request)
{
    request.idempotent = false;
    const Session::Parser parser = [](Bytes body) {
        // Any web server can answer 200, so check that the body is DataHub's.
        if (const std::string_view text = trim(view(body)); !text.empty() && text != "null")
            parse_json_object(text);
    };
    co_await session.call(request, parser);
}

Task<> remove(Session &session, Request request)
{
    request.method = "DELETE";
    return change(session, std::move(request));
}

} // namespace datahub::client
