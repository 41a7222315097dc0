// The API of fields and schema versions.
#include "api/call.hpp"

#include <algorithm>

namespace datahub::emulator::api {
namespace {

void require_registry(const Topic &topic)
{
    if (!topic.has_registry || topic.schemas->front().is_blob())
        throw ApiError("OperationDenied", "The topic has no schema versions.");
}

SharedSchemas schemas_of(Call &call)
{
    return call.state.store.lock()->topic(call.scope.name).schemas;
}

template <typename Edit>
void edit_schemas(Call &call, Edit edit)
{
    const auto store = call.state.store.lock();
    Topic &topic = store->topic(call.scope.name);
    auto schemas = std::make_shared<Schemas>(*topic.schemas);
    edit(topic, *schemas);
    topic.schemas = std::move(schemas);
    topic.modify_time = store->clock.now() / 1000;
}

std::vector<int64_t> live_versions(const Schemas &schemas)
{
    std::vector<int64_t> versions;
    for (int64_t version = 0; version < std::ssize(schemas); version++)
        if (!schemas[version].deleted && !schemas[version].is_blob())
            versions.push_back(version);
    return versions;
}

// -1 if there is none.
int64_t version_like(const Schemas &schemas, const Schema &wanted)
{
    const auto alike = [](const Field &left, const Field &right) {
        return left.name == right.name && left.type == right.type &&
               left.not_null == right.not_null;
    };
    for (const int64_t version : live_versions(schemas))
        if (std::ranges::equal(schemas[version].fields, wanted.fields, alike))
            return version;
    return -1;
}

void write_version(JsonWriter &out, const Call &call, const Schemas &schemas, int64_t version)
{
    out.member("VersionId", version)
        .member("RecordSchema", live_schema(schemas, version).to_json(*call.settings))
        .member("CreateTime", 0)
        .member("Creator", "");
}

} // namespace

void append_field(Call &call)
{
    call.check_field_name(call.json.at("FieldName").string());
    edit_schemas(call, [&](const Topic &topic, Schemas &schemas) {
        if (topic.has_registry || schemas.front().is_blob())
            throw ApiError("OperationDenied",
                           "A BLOB topic, or one with schema versions, takes no appended field.");
        schemas.front().add({call.json.at("FieldName").string(),
                             parse_field_type(call.json.at("FieldType")), false,
                             call.json.string_or("FieldComment")});
    });
}

void list_schemas(Call &call)
{
    const SharedSchemas schemas = schemas_of(call);
    const std::vector<int64_t> versions = live_versions(*schemas);
    const int64_t total = std::ssize(versions);
    const int64_t number = call.json.find_integer("PageNumber", -1, INT32_MAX).value_or(-1);
    const int64_t asked_size = call.json.find_integer("PageSize", -1).value_or(-1);
    if (number == 0 || asked_size == 0)
        invalid_parameter("PageNumber and PageSize start at 1.");
    const int64_t size = std::min(asked_size, call.settings->schema_page_size);
    const bool paged = number > 0 && size > 0;

    JsonWriter out;
    out.member("TotalCount", total);
    if (paged)
        out.member("PageNumber", number)
            .member("PageSize", size)
            .member("PageCount", (total + size - 1) / size);
    out.key("RecordSchemaList").array();
    for (int64_t i = 0; i < total; i++)
        if (!paged || i / size + 1 == number) {
            write_version(out.object(), call, *schemas, versions[i]);
            out.end_object();
        }
    call.reply(out.end_array().finish());
}

void get_schema(Call &call)
{
    const SharedSchemas schemas = schemas_of(call);
    if (schemas->front().is_blob())
        throw ApiError("OperationDenied", "A BLOB topic has no schema.");
    int64_t version = call.json.find_integer("VersionId", -1).value_or(-1);
    if (version < 0)
        version = version_like(*schemas, Schema::parse(call.json.at("RecordSchema").string()));
    JsonWriter out;
    write_version(out, call, *schemas, version);
    call.reply(out.finish());
}

void register_schema(Call &call)
{
    const Schema schema = Schema::parse(call.json.at("RecordSchema").string());
    for (const Field &field : schema.fields)
        call.check_field_name(field.name);
    edit_schemas(call, [&](const Topic &topic, Schemas &schemas) {
        require_registry(topic);
        if (version_like(schemas, schema) < 0) {
            if (schemas.size() == limits::schema_versions)
                throw ApiError("OperationDenied", "The topic has too many schema versions.");
            schemas.push_back(schema);
        }
        call.reply(JsonWriter().member("VersionId", version_like(schemas, schema)).finish());
    });
}

void delete_schema(Call &call)
{
    const int64_t version = call.json.at("VersionId").integer();
    edit_schemas(call, [&](const Topic &topic, Schemas &schemas) {
        require_registry(topic);
        live_schema(schemas, version);
        if (live_versions(schemas).size() == 1)
            throw ApiError("OperationDenied", "The only schema version cannot be deleted.");
        schemas[version].deleted = true;
    });
}

} // namespace datahub::emulator::api
