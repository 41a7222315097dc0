// The options that say how to read a value whose text does not speak for itself.
#pragma once

#include <optional>

namespace datahub {

// Each is in the order in which options.cpp lists its keywords.
enum class BinaryEncoding { Raw, Base64, Hex, Latin1 };
enum class ZeroDates { Error, Null };
enum class DateOrder { Ymd, Dmy, Mdy };
enum class InvalidText { Error, Strip };

// One that is empty has not been set, and so has its default.
struct ValueOptions {
    std::optional<BinaryEncoding> binary_encoding{};
    std::optional<ZeroDates> zero_dates{};
    std::optional<DateOrder> date_order{};
    std::optional<InvalidText> invalid_text{};

    bool strips_invalid_text() const { return invalid_text == InvalidText::Strip; }

    // These options, with those of `others` in the place of any that is not set.
    ValueOptions over(const ValueOptions &others) const
    {
        return {binary_encoding ? binary_encoding : others.binary_encoding,
                zero_dates ? zero_dates : others.zero_dates,
                date_order ? date_order : others.date_order,
                invalid_text ? invalid_text : others.invalid_text};
    }

    bool operator==(const ValueOptions &) const = default;
};

} // namespace datahub
