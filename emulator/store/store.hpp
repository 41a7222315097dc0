#pragma once

#include "store/clock.hpp"
#include "store/topic.hpp"

#include <map>
#include <memory>
#include <string>

namespace datahub::emulator {

struct Project {
    std::string name;
    std::string comment;
    int64_t create_time = 0; // in seconds
    std::map<std::string, Topic> topics{};
};

// Names as they are compared: in lower case.
struct TopicName {
    std::string project;
    std::string topic;

    static TopicName from(const Json &keys);
    auto operator<=>(const TopicName &) const = default;
};

// All the data, with the time and settings that govern it. Lookups throw the service's errors.
class Store {
public:
    Clock clock;
    std::shared_ptr<const Settings> settings = std::make_shared<Settings>();
    std::map<std::string, Project> projects;

    Project &project(const std::string &name);
    // Records past retention are gone by the time it returns.
    Topic &topic(const TopicName &name);
    // Also throws if the topic has been recreated since `identity` was noted.
    Topic &topic(const TopicName &name, uint64_t identity);
    void add_topic(const TopicName &name, Topic topic);
    void remove_topic(const TopicName &name);

private:
    struct Predecessor {
        int64_t create_time;
        uint32_t cursor_generation;
    };

    std::map<TopicName, Predecessor> deleted_;
};

} // namespace datahub::emulator
