// Reads the jsonb values that users give as arguments and properties. For C++ code: these throw.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "datahub_fdw/pg/error.hpp"

extern "C" {
#include "utils/jsonb.h"
}

namespace datahub::pg {

// A view of a jsonb, or of a part of it. It lasts as long as the current memory context.
class Json {
public:
    static Json of(Datum jsonb);
    static Json parse(const std::string &text);

    bool is_string() const { return value_.type == jbvString; }
    bool is_array() const;
    bool is_object() const;

    // The members of an object.
    std::vector<std::pair<std::string, Json>> members() const;
    // The elements of an array. Any other value is its own only element.
    std::vector<Json> elements() const;
    // As the operator ->> gives it: a string has no quotes, and null has no text.
    std::optional<std::string> text() const;
    // As a cast to text gives it.
    std::string json() const;

private:
    std::vector<Json> children() const;

    JsonbValue value_{};
};

} // namespace datahub::pg
