#include "store/store.hpp"

#include "error.hpp"
#include "text.hpp"

#include <atomic>

namespace datahub::emulator {
namespace {

[[noreturn]] void no_such_topic()
{
    throw ApiError("NoSuchTopic", "The specified topic does not exist.");
}

} // namespace

TopicName TopicName::from(const Json &keys)
{
    return {lower(keys.at("project").string()), lower(keys.at("topic").string())};
}

Project &Store::project(const std::string &name)
{
    const auto found = projects.find(name);
    if (found == projects.end())
        throw ApiError("NoSuchProject", fmt::format("Project {} does not exist.", quote(name)));
    return found->second;
}

Topic &Store::topic(const TopicName &name)
{
    auto &topics = project(name.project).topics;
    const auto found = topics.find(name.topic);
    if (found == topics.end())
        no_such_topic();
    if (settings->retention)
        found->second.apply_retention(clock.now());
    return found->second;
}

Topic &Store::topic(const TopicName &name, uint64_t identity)
{
    Topic &found = topic(name);
    if (found.identity != identity)
        no_such_topic();
    return found;
}

void Store::add_topic(const TopicName &name, Topic topic)
{
    static std::atomic<uint64_t> topics_ever; // outlives a reset, as requests in flight do
    topic.identity = ++topics_ever;
    topic.project_name = project(name.project).name;
    topic.create_time = clock.now() / 1000;
    if (const auto old = deleted_.find(name); old != deleted_.end()) {
        if (settings->distinct_create_times)
            topic.create_time = std::max(topic.create_time, old->second.create_time + 1);
        topic.cursor_generation =
            old->second.cursor_generation + (settings->cursors_outlive_topic ? 0 : 1);
    }
    topic.modify_time = topic.create_time;
    if (!project(name.project).topics.try_emplace(name.topic, std::move(topic)).second)
        throw ApiError("TopicAlreadyExist",
                       fmt::format("Topic {} already exists.", quote(name.topic)));
}

void Store::remove_topic(const TopicName &name)
{
    const Topic &removed = topic(name);
    deleted_[name] = {removed.create_time, removed.cursor_generation};
    project(name.project).topics.erase(name.topic);
}

} // namespace datahub::emulator
