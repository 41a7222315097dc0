// Replies to reads: JSON, frames, protobuf, and batches of both versions.
#include "datahub_fdw/client/codec/frame.hpp"
#include "datahub_fdw/client/limits.hpp"
#include "datahub_fdw/client/read/sequencer.hpp"
#include "fuzzing.hpp"

namespace datahub::client::test {
namespace {

constexpr size_t max_bytes = limits::megabyte;

// Mends what a mutation would nearly always break, so that the rows are reached.
std::string with_sound_header(std::string batch)
{
    constexpr size_t v0_header = 26;
    if (batch.size() < v0_header)
        return batch;
    const std::string_view body = std::string_view(batch).substr(v0_header);
    batch = with_u32(batch, 16, batch[4] == 0 ? crc32c(body) : 0);
    if ((batch[20] & 3) == 0 && batch.size() > 28)
        batch = with_u32(batch, 12, batch.size() - (batch[4] == 0 ? v0_header : batch[28]));
    return with_u32(batch, 8, batch.size());
}

ReadReply decode(PageInput input, std::string_view bytes, const CellMap &cell_map)
{
    const auto as = [&](Protocol format, std::string_view body) {
        return decode_read_reply(format, to_bytes(body), cell_map, max_bytes);
    };
    switch (input) {
    case PageInput::Json:
        return as(Protocol::Json, bytes);
    case PageInput::RawFrame:
        return as(Protocol::Protobuf, bytes);
    case PageInput::Protobuf:
        return as(Protocol::Protobuf, frame(bytes));
    case PageInput::BatchEntries:
        return as(Protocol::Batch, frame(bytes));
    default:
        return as(Protocol::Batch, batch_page({with_sound_header(std::string(bytes))}));
    }
}

// Copies every byte that a caller may read, so that the sanitizer sees a stray pointer.
void use(const ReadReply &reply)
{
    require(reply.page->used() <= max_bytes);
    std::string copy;
    for (const Record &record : reply.page->records()) {
        values_of(record);
        for (const Attribute &attribute : record.attributes)
            copy.assign(attribute.key).append(attribute.value);
    }
    if (reply.entries == 0)
        return;
    const auto verdict = Sequencer({0, 1}, 5, some_time).judge(reply.page->all(), false);
    for (const Record &record : verdict.fresh)
        require(record.sequence < 5 && record.position() >= Position{0, 1});
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const std::vector<CellMap> layouts = [] {
        std::vector<CellMap> all;
        for (const Topic &topic : fuzzed_topics())
            all.emplace_back(topic, topic.schema);
        const Topic first = fuzzed_topics().front();
        std::vector<bool> wanted(first.schema->fields.size());
        wanted[1] = true;
        all.emplace_back(first, first.schema, wanted);
        return all;
    }();
    if (size < 2)
        return 0;
    const auto input = static_cast<PageInput>(data[0] % static_cast<int>(PageInput::Count));
    const std::string_view bytes(reinterpret_cast<const char *>(data) + 2, size - 2);
    parse_or_refuse([&] { use(decode(input, bytes, layouts[data[1] % layouts.size()])); });
    return 0;
}

} // namespace datahub::client::test
