#include "datahub_fdw/pg/json.hpp"

extern "C" {
#include "utils/builtins.h"
}

namespace datahub::pg {

Json Json::of(Datum jsonb)
{
    Json root;
    call([&] {
        Jsonb *whole = DatumGetJsonbP(jsonb);
        if (!JsonbExtractScalar(&whole->root, &root.value_))
            JsonbToJsonbValue(whole, &root.value_);
    });
    return root;
}

Json Json::parse(const std::string &text)
{
    return of(call([&] { return DirectFunctionCall1(jsonb_in, CStringGetDatum(text.c_str())); }));
}

bool Json::is_array() const
{
    return value_.type == jbvBinary && JsonContainerIsArray(value_.val.binary.data);
}

bool Json::is_object() const
{
    return value_.type == jbvBinary && JsonContainerIsObject(value_.val.binary.data);
}

// In an object, keys and values take turns.
std::vector<Json> Json::children() const
{
    std::vector<Json> found;
    call([&] {
        JsonbIterator *iterator = JsonbIteratorInit(value_.val.binary.data);
        Json child;
        while (const JsonbIteratorToken token = JsonbIteratorNext(&iterator, &child.value_, true))
            if (token == WJB_KEY || token == WJB_VALUE || token == WJB_ELEM)
                found.push_back(child);
    });
    return found;
}

std::vector<std::pair<std::string, Json>> Json::members() const
{
    Assert(is_object());
    const std::vector<Json> parts = children();
    std::vector<std::pair<std::string, Json>> found;
    for (size_t i = 0; i < parts.size(); i += 2)
        found.emplace_back(parts[i].text().value(), parts[i + 1]);
    return found;
}

std::vector<Json> Json::elements() const
{
    return is_array() ? children() : std::vector{*this};
}

std::optional<std::string> Json::text() const
{
    if (value_.type == jbvNull)
        return std::nullopt;
    return is_string() ? std::string(value_.val.string.val, value_.val.string.len) : json();
}

std::string Json::json() const
{
    return call([&] {
        JsonbValue value = value_;
        Jsonb *whole = JsonbValueToJsonb(&value);
        return JsonbToCString(nullptr, &whole->root, VARSIZE(whole));
    });
}

} // namespace datahub::pg
