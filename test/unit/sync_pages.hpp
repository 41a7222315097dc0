// Pages and topics made by hand, for the tests of decoding and ordering.
#pragma once

#include <deque>

#include "datahub_fdw/client/page.hpp"

namespace datahub::test {

using Values = std::vector<std::optional<std::string>>;

class HandmadePage : public client::Page {
public:
    void add(int64_t sequence, int64_t system_time, const Values &values)
    {
        std::vector<client::Cell> &cells = cells_.emplace_back();
        for (const std::optional<std::string> &value : values)
            cells.push_back(value ? client::Cell::of_text(texts_.emplace_back(*value))
                                  : client::null_cell);
        client::Record &record = owned_.emplace_back();
        record.sequence = sequence;
        record.system_time = system_time;
        record.ends_sequence = true;
        record.cells = cells;
        records_ = owned_;
    }

private:
    std::deque<std::string> texts_;
    std::deque<std::vector<client::Cell>> cells_;
    std::vector<client::Record> owned_;
};

// A TUPLE topic of STRING fields.
inline client::Topic topic_with(const std::vector<std::string> &field_names)
{
    auto schema = std::make_shared<client::Schema>();
    for (const std::string &name : field_names)
        schema->fields.push_back({name, client::FieldType::String, false, ""});
    client::Topic topic;
    topic.schema = std::move(schema);
    return topic;
}

} // namespace datahub::test
