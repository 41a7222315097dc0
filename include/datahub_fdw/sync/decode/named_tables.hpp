// The source tables of a flat format, which differ only in their names.
#pragma once

#include <map>

#include "datahub_fdw/sync/decode/event.hpp"

namespace datahub::sync {

class NamedTables {
public:
    // The result is valid until the next call, and for as long as a page has events of it.
    const SourceTable &find(std::string_view database, std::string_view name)
    {
        if (last_ != nullptr && last_->name == name && last_->database == database)
            return *last_;
        if (const auto known = tables_.find({database, name}); known != tables_.end())
            return *(last_ = known->second.get());

        if (tables_.size() >= most_tables)
            tables_.clear();
        auto table = std::make_shared<SourceTable>();
        table->database = database;
        table->name = name;
        last_ = table.get();
        tables_.emplace(Name{last_->database, last_->name}, std::move(table));
        return *last_;
    }

private:
    static constexpr size_t most_tables = 10'000;
    using Name = std::pair<std::string_view, std::string_view>;

    std::map<Name, std::shared_ptr<const SourceTable>> tables_;
    const SourceTable *last_ = nullptr;
};

} // namespace datahub::sync
