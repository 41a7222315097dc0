// The column types of MySQL and OceanBase, as Canal and OMS name them.
#pragma once

#include <string_view>

#include "datahub_fdw/stream/event.hpp"

namespace datahub::sync {

// Canal passes on the binary log's values. OMS writes labels, base64 and JSON numbers.
enum class SqlDialect { Canal, Oms };

// Takes a declaration such as "BIGINT(20) unsigned". An unknown type is Undeclared.
WireType parse_sql_type(std::string_view declaration, SqlDialect dialect);

} // namespace datahub::sync
