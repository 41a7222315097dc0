// The values of options and properties as people type them, full-width characters included.
// Arguments and results are in the database's encoding.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace datahub::pg {

// Without any kind of space at either end. It is for names, whose other characters must stay.
std::string trimmed(std::string_view text);

// Trimmed, and with ASCII in the place of full-width characters. It is for numbers and keywords.
std::string half_width(std::string_view text);

// The names in a list with commas between them. A name may hold spaces, and may be quoted as in
// SQL or in MySQL. Empty names are left out. There is no result if a quote is not closed.
std::optional<std::vector<std::string>> split_list(std::string_view list);

// The same list with ASCII commas and quotes, and no space around its names.
std::string plain_list(std::string_view list);

} // namespace datahub::pg
