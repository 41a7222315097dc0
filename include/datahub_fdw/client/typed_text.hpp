// UTF-8 as a Chinese keyboard types it, or as it is pasted from a web page.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace datahub::client {

// Replaces full-width letters, digits and punctuation, and every kind of space, with ASCII.
std::string half_width(std::string_view text);
// The same in place. The result is the start of `text`.
std::string_view make_half_width(std::span<char> text);

// Without any kind of space at either end.
std::string_view trim_spaces(std::string_view text);

} // namespace datahub::client
