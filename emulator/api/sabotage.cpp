#include "api/sabotage.hpp"

#include "wire/frame.hpp"

#include <algorithm>

namespace datahub::emulator {
namespace {

// False if the client left meanwhile.
bool hold(Call &call, const Fault &fault)
{
    if (fault.kind == FaultKind::latency)
        return call.request.peer->pause(fault.ms, fault.removed_fd());
    if (fault.kind != FaultKind::stall)
        return true;
    call.state.stalled++;
    const bool still_there = call.request.peer->pause(-1, fault.removed_fd());
    call.state.stalled--;
    return still_there;
}

bool answer(Response &response, const Fault &fault)
{
    switch (fault.kind) {
    case FaultKind::throttle:
    case FaultKind::error:
        throw fault.error();
    case FaultKind::reply:
        response.status = fault.status ? fault.status : 502;
        response.content_type = fault.content_type;
        response.body = std::make_shared<Body>(Body{fault.body});
        return true;
    case FaultKind::redirect:
        response.status = fault.status ? fault.status : 307;
        response.headers.emplace_back("Location", fault.location);
        return true;
    case FaultKind::drop:
        response.drop = true;
        return true;
    default:
        return false;
    }
}

void flip(char &byte)
{
    byte = static_cast<char>(byte ^ 0x55);
}

// Damages the last batch, so that a reader which used the good ones before it is caught.
bool corrupt_batch(std::string &frame)
{
    const auto entry = find_field(std::string_view(frame).substr(frame_header_bytes), 4);
    const auto batch = find_field(entry.value_or(""), 6);
    if (!batch)
        return false;
    flip(frame[&batch->back() - frame.data()]);
    seal_frame(frame);
    return true;
}

Body corrupt(Body body, Layer layer, const std::string &content_type)
{
    if (layer == Layer::wire) {
        flip(body.bytes[body.bytes.size() / 2]);
        return body;
    }
    std::string raw = std::move(body.bytes);
    if (const auto codec = find_codec(body.encoding))
        raw = decompress(*codec, raw, body.raw_size);
    if (!raw.starts_with(magic) || raw.size() <= frame_header_bytes)
        raw[raw.size() / 2] = '\x01'; // allowed nowhere in JSON
    else if (layer != Layer::batch || content_type != "application/x-binary" || !corrupt_batch(raw))
        flip(raw[(frame_header_bytes + raw.size()) / 2]);
    return encode_body(std::move(raw), body.encoding);
}

// Always less than the whole of a body that has any.
size_t part_of(const Body &body, const Fault &fault)
{
    const size_t size = body.bytes.size();
    return std::min(fault.bytes.value_or(size / 2), size ? size - 1 : 0);
}

} // namespace

bool intercept(Call &call)
{
    for (const auto &fault : call.hits.faults)
        if (!hold(call, *fault))
            return true;
    return std::ranges::any_of(call.hits.faults,
                               [&](const auto &fault) { return answer(call.response, *fault); });
}

void damage_reply(Call &call)
{
    Response &response = call.response;
    if (const auto fault = call.hits.find(FaultKind::corrupt);
        fault && !response.body->bytes.empty())
        response.body =
            std::make_shared<Body>(corrupt(*response.body, fault->layer, response.content_type));
    if (const auto fault = call.hits.find(FaultKind::truncate)) {
        auto body = std::make_shared<Body>(*response.body);
        body->bytes.resize(part_of(*body, *fault));
        response.body = std::move(body);
    }
    if (const auto fault = call.hits.find(FaultKind::cut))
        response.cut_after = part_of(*response.body, *fault);
    if (const auto fault = call.hits.find(FaultKind::trickle)) {
        response.piece_bytes = fault->bytes.value_or(1);
        response.before_piece = [fault, peer = call.request.peer] {
            return peer->pause(fault->ms, fault->removed_fd());
        };
    }
    if (call.hits.find(FaultKind::lose_reply))
        response.drop = true;
}

} // namespace datahub::emulator
