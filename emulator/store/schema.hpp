#pragma once

#include "store/settings.hpp"

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace datahub::emulator {

enum class FieldType : uint8_t {
    tinyint,
    smallint,
    integer,
    bigint,
    timestamp,
    real,
    double_precision,
    boolean,
    decimal,
    string,
    json,
    blob,
};

inline bool is_integer(FieldType type)
{
    return type <= FieldType::timestamp;
}

struct Field {
    std::string name;
    FieldType type;
    bool not_null = false;
    std::string comment{};
    // The Python SDK's own tests send true or false as a comment, and expect to get it back.
    std::optional<bool> boolean_comment{};
};

struct Schema {
    std::vector<Field> fields;
    bool deleted = false; // its records are still served, but nobody can look it up

    // A BLOB record is kept as a row of one field.
    static Schema blob();
    static Schema parse(std::string_view text);

    bool is_blob() const { return fields.front().type == FieldType::blob; }
    void add(Field field);
    std::string to_json(const Settings &settings) const;
};

// By version. Replaced whole on a change, so a request can use it without the lock.
using Schemas = std::vector<Schema>;
using SharedSchemas = std::shared_ptr<const Schemas>;

size_t newest_version(const Schemas &schemas);
const Schema &live_schema(const Schemas &schemas, int64_t version);
FieldType parse_field_type(const Json &name);

// Values in DataHub's text form. Each throws MalformedRecord if the text does not fit the field.
int64_t integer_value(const Field &field, std::string_view text);
bool boolean_value(const Field &field, std::string_view text);
float float_value(const Field &field, std::string_view text);
double double_value(const Field &field, std::string_view text);
void check_value(const Field &field, std::optional<std::string_view> text);

} // namespace datahub::emulator
