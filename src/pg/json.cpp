#include "datahub_fdw/pg/json.hpp"

extern "C" {
#include "utils/jsonb.h"
}

namespace datahub::pg {
namespace {

std::optional<std::string> json_text(JsonbValue &value)
{
    if (value.type == jbvNull)
        return std::nullopt;
    if (value.type == jbvString)
        return std::string(value.val.string.val, value.val.string.len);
    return call([&] { return JsonbToCString(nullptr, &JsonbValueToJsonb(&value)->root, 0); });
}

std::vector<Json> json_children(JsonbContainer *parent)
{
    std::vector<Json> children;
    JsonbIterator *iterator = call([&] { return JsonbIteratorInit(parent); });
    JsonbValue item;
    std::string key;
    while (const auto token = call([&] { return JsonbIteratorNext(&iterator, &item, true); })) {
        if (token == WJB_KEY)
            key = json_text(item).value();
        if (token == WJB_VALUE || token == WJB_ELEM)
            children.push_back({key, json_text(item), item.type == jbvString});
        if (token == WJB_VALUE && item.type == jbvBinary &&
            JsonContainerIsArray(item.val.binary.data))
            children.back().elements = json_children(item.val.binary.data);
    }
    return children;
}

} // namespace

std::optional<std::vector<Json>> json_members(Datum jsonb)
{
    Jsonb *json = call([&] { return DatumGetJsonbP(jsonb); });
    return JB_ROOT_IS_OBJECT(json) ? std::optional(json_children(&json->root)) : std::nullopt;
}

} // namespace datahub::pg
