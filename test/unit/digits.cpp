#include <string>

#include <gtest/gtest.h>

#include "datahub_fdw/value/digits.hpp"

namespace datahub::value {
namespace {

const std::string all_digits = "9081726354453627189";

TEST(Digits, AnIntegerOfEveryLengthIsRead)
{
    for (size_t length = 1; length <= all_digits.size(); length++) {
        const std::string text = all_digits.substr(0, length);
        EXPECT_EQ(parse_integer(text), std::stoll(text));
        EXPECT_EQ(parse_integer("-" + text), -std::stoll(text));
    }
    EXPECT_EQ(parse_integer("-9223372036854775808"), INT64_MIN);
    EXPECT_EQ(parse_integer("9223372036854775808"), std::nullopt);
}

TEST(Digits, AnyOtherByteInAnyPlaceIsRefused)
{
    for (size_t length = 1; length <= all_digits.size(); length++) {
        for (size_t place = 0; place < length; place++) {
            for (int byte = 0; byte < 256; byte++) {
                std::string text(length, '0');
                text[place] = static_cast<char>(byte);
                const bool is_sign = byte == '-' && place == 0 && length > 1;
                ASSERT_EQ(parse_integer(text).has_value(), is_digit(text[place]) || is_sign)
                    << text;
            }
        }
    }
}

} // namespace
} // namespace datahub::value
