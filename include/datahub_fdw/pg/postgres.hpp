// The one way into PostgreSQL's headers. Include further ones after it, inside extern "C".
#pragma once

// postgres.h renames snprintf, gettext and others, so headers that use them must come first.
#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

extern "C" {
#include "postgres.h"

#include "fmgr.h"
}

// We build with hidden visibility, which PostgreSQL only expects from version 16 on.
#undef PGDLLEXPORT
#define PGDLLEXPORT __attribute__((visibility("default")))
