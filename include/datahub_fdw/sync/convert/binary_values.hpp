// Values that producers write as bytes. Call these inside pg::call.
#pragma once

#include "datahub_fdw/sync/convert/member_options.hpp"

namespace datahub::sync {

// The bytes that a string stands for.
std::string_view decode_bytes(std::string_view text, MemberType::Binary binary,
                              const MemberOptions &options);
std::string_view decode_base64(std::string_view text);

// Two hexadecimal digits for each byte, after the prefix.
std::string_view hex_digits(std::string_view bytes, std::string_view prefix = "");

// A big-endian integer in two's complement, divided by 10 to the power of `scale`.
std::string_view decimal_digits(std::string_view bytes, int32 scale);

// The lowest `length` bits of big-endian bytes, as a string of 0 and 1.
std::string_view bit_string(std::string_view bytes, size_t length);

// WKB with an SRID other than 0 becomes PostGIS's extended WKB.
std::string_view with_srid(std::string_view wkb, uint32 srid);

} // namespace datahub::sync
