#include "datahub_fdw/client/codec/cell_map.hpp"

#include "datahub_fdw/client/codec/metadata.hpp"
#include "datahub_fdw/client/error.hpp"
#include "datahub_fdw/client/text.hpp"

namespace datahub::client {

CellMap::CellMap(const Topic &topic, std::shared_ptr<const Schema> base,
                 const std::vector<bool> &wanted)
    : blob(topic.blob), schema(std::move(base))
{
    if (blob) {
        versions[blob_version] = {Column{FieldType::String, false, 0}};
        width = 1;
        return;
    }
    if (Schema united = unite(*schema, topic.versions);
        united.fields.size() > schema->fields.size())
        schema = std::make_shared<Schema>(std::move(united));

    std::map<std::string, uint32_t> cells;
    for (uint32_t i = 0; i < schema->fields.size(); ++i)
        cells.emplace(to_lower(schema->fields[i].name), i);
    for (const auto &[id, version] : topic.versions) {
        std::vector<Column> &columns = versions[id];
        for (const Field &field : version.fields)
            columns.push_back({field.type, !field.not_null, cells.at(to_lower(field.name))});
    }

    width = schema->fields.size();
    while (width > 0 && width <= wanted.size() && !wanted[width - 1])
        --width;
}

size_t CellMap::positional_values() const
{
    size_t most = 0;
    for (const auto &[id, columns] : versions) {
        for (size_t i = 0; i < columns.size(); ++i) {
            if (columns[i].cell != i)
                throw Error(ErrorKind::Unsupported,
                            "DataHub topic's schema versions need the batch protocol",
                            "They order their fields differently, and only batches tell a "
                            "record's version.",
                            "Set the option protocol to auto or batch.");
        }
        most = std::max(most, columns.size());
    }
    return most;
}

} // namespace datahub::client
