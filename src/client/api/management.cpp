#include <fmt/core.h>

#include "datahub_fdw/client/api/management.hpp"
#include "datahub_fdw/client/codec/json.hpp"
#include "datahub_fdw/client/error.hpp"
#include "datahub_fdw/client/settings.hpp"
#include "datahub_fdw/client/text.hpp"

namespace datahub::client {

void check_new_name(std::string_view what, std::string_view name)
{
    const auto fail = [&](const char *rule) {
        throw Error(ErrorKind::BadSetting,
                    fmt::format("invalid DataHub {} name {}", what, in_quotes(name)), rule,
                    "Choose another name.");
    };
    check_name(what, name);
    const char first = to_lower(name).front();
    // DataWorks creates fields such as _operation_type_, so the service must accept those.
    if (what == "field" && first >= '0' && first <= '9')
        fail("A field name must begin with a letter or an underscore.");
    if (what != "field" && (first < 'a' || first > 'z'))
        fail("A name must begin with a letter.");
    if (what == "project" && (name.size() < 3 || name.size() > 32))
        fail("A project name must have 3 to 32 characters.");
    if (what == "field" && equal_ignoring_case(name, "system_time"))
        fail("DataHub reserves the field name system_time.");
}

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
