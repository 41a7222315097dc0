#include "api/service.hpp"

#include "api/call.hpp"
#include "api/sabotage.hpp"

#include <protozero/exception.hpp>

namespace datahub::emulator {
namespace {

int usual_status(const std::string &code)
{
    static const std::map<std::string_view, int> statuses = {
        {"Unauthorized", 403},        {"ExpiredAccessToken", 403}, {"NoPermission", 403},
        {"OperationDenied", 403},     {"ResourceNotFound", 404},   {"LimitExceeded", 429},
        {"InternalServerError", 500}, {"ShardNotReady", 503}};
    if (const auto found = statuses.find(code); found != statuses.end())
        return found->second;
    return code.starts_with("NoSuch") ? 404 : 400;
}

// The signature is checked first, so a bad key reveals nothing. The request is still counted.
void admit(Call &call)
{
    std::optional<ApiError> unroutable;
    try {
        call.route(call.request.path);
    } catch (const std::exception &) {
        unroutable = current_error();
    }
    call.state.stats.lock()->count_arrival(call.scope);

    const int64_t now = call.state.store.lock()->clock.now();
    const Key key = find_key(*call.state.keys.lock(), call.request);
    key.verify(call.request, now);
    check_date(call.request, now, call.settings->date_check);
    if (call.request.header("x-datahub-client-version").empty())
        invalid_parameter("The header x-datahub-client-version is missing.");
    if (unroutable)
        throw ApiError(*unroutable);
    key.permit(call.scope.action);
}

void carry_out(Call &call)
{
    call.handler(call);
    if (call.format != Format::json)
        call.response.content_type = call.request.header("content-type");
}

std::string stamp(Call &call)
{
    static std::atomic<uint64_t> requests;
    const int64_t now = call.state.store.lock()->clock.now();
    std::string id = hash_key_text(static_cast<HashKey>(now) << 32 | ++requests).substr(12);
    call.response.headers.emplace_back("Date", http_date(now));
    if (!call.hits.find(FaultKind::reply)) // a proxy's page has none
        call.response.headers.emplace_back("x-datahub-request-id", id);
    return id;
}

void count(const Call &call, const std::string &request_id, const std::string &error)
{
    const Request &request = call.request;
    call.state.stats.lock()->count_answer(
        {.scope = call.scope,
         .details = {{"access_id", access_id_of(request)},
                     {"format", std::string(format_names()[static_cast<size_t>(call.format)])},
                     {"accept_encoding", request.header("accept-encoding")},
                     {"content_encoding", request.header("content-encoding")},
                     {"client_version", request.header("x-datahub-client-version")},
                     {"subscription_id", request.header("x-datahub-sub-id")},
                     {"request_id", request_id}},
         .error = error,
         .limit = call.limit,
         .records = call.records,
         .bytes = call.scope.action == "write" ? request.body.size()
                                               : call.response.body->bytes.size()});
}

} // namespace

ApiError current_error()
{
    try {
        throw;
    } catch (const ApiError &error) {
        return error;
    } catch (const protozero::exception &error) {
        return {"MalformedRecord", std::string("The message does not parse: ") + error.what()};
    } catch (const std::exception &error) {
        return {"InternalServerError", error.what()};
    }
}

Response error_response(const ApiError &error, const std::string &encoding)
{
    Response response;
    response.status = error.status ? error.status : usual_status(error.code);
    response.body = std::make_shared<Body>(encode_body(
        JsonWriter().member("ErrorCode", error.code).member("ErrorMessage", error.what()).finish(),
        encoding));
    return response;
}

Response answer_client(State &state, const Request &request)
{
    Call call(state, request);
    std::string error_code;
    try {
        admit(call);
        call.hits = state.faults.lock()->draw(call.scope);
        if (!intercept(call))
            carry_out(call);
    } catch (const std::exception &) {
        ApiError error = current_error();
        if (error.status == 0 && call.settings->error_status >= 400)
            error.status = static_cast<int>(call.settings->error_status);
        call.response = error_response(error, call.reply_encoding);
        error_code = error.code;
    }
    damage_reply(call);
    count(call, stamp(call), error_code);
    return std::move(call.response);
}

Response answer_unchecked(State &state, const Request &request, std::string_view path)
{
    Call call(state, request);
    call.from_client = false;
    call.route(path);
    carry_out(call);
    return std::move(call.response);
}

} // namespace datahub::emulator
