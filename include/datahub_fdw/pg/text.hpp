// Strings and arguments on their way between C++ and PostgreSQL. For C++ code: these throw.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "datahub_fdw/pg/error.hpp"

namespace datahub::pg {

// The values of options and properties as people type them, full-width characters included.
// Arguments and results are in the database's encoding.

// Without any kind of space at either end. It is for names, whose other characters must stay.
std::string trimmed(std::string_view text);

// Trimmed, and with ASCII in the place of full-width characters. It is for numbers and keywords.
std::string half_width(std::string_view text);

// The names in a list with commas between them. A name may hold spaces, and may be quoted as in
// SQL or in MySQL. Empty names are left out. There is no result if a quote is not closed.
std::optional<std::vector<std::string>> split_list(std::string_view list);

// The same list with ASCII commas and quotes, and no space around its names.
std::string plain_list(std::string_view list);

// Exact conversions between the database's encoding and UTF-8.
std::string to_utf8(std::string_view text);
std::string from_utf8(std::string_view utf8);

// "text", for messages.
std::string quoted(std::string_view text);
// For generated SQL and hints.
std::string sql_identifier(const std::string &name);
std::string sql_literal(const std::string &text);
// schema.table, quoted where needed.
std::string qualified_name(Oid relation);
// The parts of a dotted name as SQL reads it. Empty if it is none.
std::vector<std::string> name_parts(const std::string &text);
std::string type_name(Oid type, int32 typmod = -1);

// A keyword as people type it, made comparable.
std::string keyword(std::string_view text);

// The string must be valid in the database's encoding.
Datum text_datum(std::string_view text);
std::string datum_string(Datum text);

// An argument of an SQL function; an error that gives its name if it is NULL.
Datum required_argument(FunctionCallInfo fcinfo, int index, const char *name);
std::optional<std::string> optional_text_argument(FunctionCallInfo fcinfo, int index);

} // namespace datahub::pg
