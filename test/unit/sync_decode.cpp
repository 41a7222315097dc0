// The decode stage, and the flat formats.
#include <gmock/gmock.h>

#include "datahub_fdw/stream/formats.hpp"
#include "sync_pages.hpp"

namespace datahub::sync {
namespace {

using test::Values;
using testing::HasSubstr;

const Format &format_of(std::string_view mode)
{
    return *std::ranges::find(formats(), mode, &Format::mode);
}

DecodedPage decode(Decoder &decoder, const std::vector<Values> &records)
{
    auto page = std::make_shared<test::HandmadePage>();
    for (const Values &values : records)
        page->add(static_cast<int64_t>(page->records().size()), 0, values);
    return {page, decoder};
}

const client::Topic dts_topic =
    test::topic_with({"id", "dts_operation_flag", "DTS_Before_Flag", "dts_after_flag",
                      "dts_db_name", "dts_table_name", "dts_utc_timestamp"});

TEST(Decode, FlagsGiveTheOperation)
{
    const std::vector<std::pair<Values, Operation>> cases{
        {{"1", "I", "N", "Y"}, Operation::Insert},
        {{"1", "f"}, Operation::Insert},
        {{"1", " d ", "Y", "N"}, Operation::Delete},
        {{"1", "U", "y", "N"}, Operation::BeforeImage},
        {{"1", "U", std::nullopt, "Y"}, Operation::AfterImage},
        {{"1", "U", "Y", "Y"}, Operation::Invalid},
        {{"1", "UPDATE", "Y", "N"}, Operation::Invalid},
        {{"1"}, Operation::Invalid}};
    const auto decoder = make_decoder(format_of("dts_old"), dts_topic);
    for (const auto &[values, operation] : cases) {
        const DecodedPage page = decode(*decoder, {values});
        EXPECT_TRUE((Entry{&page, 0}.is(operation))) << testing::PrintToString(values);
    }
}

TEST(Decode, AFlatEventCopiesNothing)
{
    const auto decoder = make_decoder(format_of("dts_old"), dts_topic);
    const DecodedPage page = decode(
        *decoder, {{"1", "I", "N", "Y", "shop", "a", "0"}, {"1", "D", "Y", "N", "shop", "a", "0"}});
    EXPECT_EQ(page.events(0)[0].after.cells().data(), page.records()[0].cells.data());
    EXPECT_TRUE(page.events(0)[0].before.empty());
    EXPECT_EQ(page.events(1)[0].before.cells().data(), page.records()[1].cells.data());
}

TEST(Decode, AnEventNamesItsTableAndTime)
{
    auto decoder = make_decoder(format_of("dts_old"), dts_topic);
    const DecodedPage page = decode(*decoder, {{"1", "I", "N", "Y", "shop", "a", "1718000000"},
                                               {"1", "I", "N", "Y", "shop", "b", "1718000000123"},
                                               {"1", "I", "N", "Y", "shop", "a", "soon"}});
    decoder.reset();
    EXPECT_EQ(page.events(0)[0].table->database, "shop");
    EXPECT_EQ(page.events(1)[0].table->name, "b");
    EXPECT_EQ(page.events(2)[0].table, page.events(0)[0].table);
    EXPECT_EQ(page.events(0)[0].time, 1718000000000000);
    EXPECT_EQ(page.events(1)[0].time, 1718000000123000);
    EXPECT_EQ(page.events(2)[0].time, Event::no_time);
}

TEST(Decode, AMissingFieldNamesTheModeThatFits)
{
    try {
        make_decoder(format_of("dts"), dts_topic);
        FAIL();
    } catch (const DecodeError &error) {
        EXPECT_THAT(error.message, HasSubstr("new_dts_sync_dts_operation_flag"));
        EXPECT_THAT(error.hint, HasSubstr("'dts_old'"));
    }
}

// Each character of the record is an insert, and a '!' spoils the record.
class LetterDecoder final : public Decoder {
    void decode(const client::Record &record, EventBuffer &events) override
    {
        for (const char &letter : record.cell(0).text()) {
            if (letter == '!')
                throw DecodeError("too loud");
            const std::span<client::Cell> image = events.new_image(2);
            image[0] = client::Cell::of_text(events.keep({&letter, 1}));
            events.add(Operation::Insert, *table_).after = {image};
        }
    }
    const std::shared_ptr<SourceTable> table_ = std::make_shared<SourceTable>();
};

TEST(Decode, ARecordHasAnyNumberOfEventsOrIsBadAsAWhole)
{
    LetterDecoder decoder;
    const DecodedPage page = decode(decoder, {{""}, {"ab"}, {"c!"}, {"d"}});
    EXPECT_TRUE(page.events(0).empty());
    ASSERT_EQ(page.events(1).size(), 2);
    EXPECT_EQ(page.events(1)[1].after[0].text(), "b");
    EXPECT_TRUE(is_unchanged(page.events(1)[1].after[1]));
    EXPECT_FALSE(is_unchanged(client::null_cell));
    ASSERT_TRUE((Entry{&page, 2}.is(Operation::Invalid)));
    EXPECT_EQ(page.error_of(page.events(2)[0]).message, "too loud");
    EXPECT_EQ(page.events(3)[0].after[0].text(), "d");
}

} // namespace
} // namespace datahub::sync
