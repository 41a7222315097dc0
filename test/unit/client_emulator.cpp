#include "client_emulator.hpp"

#include <csignal>

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "datahub_fdw/client/io/http.hpp"
#include "datahub_fdw/client/io/loop.hpp"
#include "datahub_fdw/client/limits.hpp"

namespace datahub::client::test {

namespace {

class EmulatorProcess {
public:
    EmulatorProcess()
    {
        const char *named = getenv("DATAHUB_EMULATOR");
        const Settings keys = settings_for("");
        const std::array arguments = {named != nullptr ? named : "build/datahub-emulator",
                                      "--access-id",
                                      keys.access_id.c_str(),
                                      "--access-key",
                                      keys.access_key.c_str(),
                                      static_cast<const char *>(nullptr)};
        std::array<int, 2> output{};
        posix_spawn_file_actions_t actions;
        posix_spawn_file_actions_init(&actions);
        if (pipe2(output.data(), O_CLOEXEC) != 0 ||
            posix_spawn_file_actions_adddup2(&actions, output[1], STDOUT_FILENO) != 0 ||
            posix_spawn(&pid_, arguments[0], &actions, nullptr,
                        const_cast<char **>(arguments.data()), environ) != 0)
            throw std::runtime_error(std::string("could not start ") + arguments[0]);
        posix_spawn_file_actions_destroy(&actions);
        close(output[1]);
        for (char c = 0; read(output[0], &c, 1) == 1 && c != '\n';)
            endpoint += c;
        close(output[0]);
    }
    EmulatorProcess(const EmulatorProcess &) = delete;
    EmulatorProcess &operator=(const EmulatorProcess &) = delete;
    ~EmulatorProcess()
    {
        kill(pid_, SIGTERM);
        waitpid(pid_, nullptr, 0);
    }

    std::string endpoint;

private:
    pid_t pid_ = 0;
};

Task<std::string> send_unsigned(Settings settings, const char *method, std::string path,
                                std::string body)
{
    HttpRequest request;
    request.method = method;
    request.path = std::move(path);
    request.headers.emplace_back("Content-Type", "application/json");
    request.body = body;
    request.max_reply = limits::reply_bytes;
    HttpReply reply;
    co_await exchange(settings.endpoint, settings, request, reply);
    if (reply.status >= 300)
        throw std::runtime_error(request.path + ": " + std::string(view(reply.body)));
    co_return std::string(view(reply.body));
}

std::string joined(const std::string &members, const std::string &more)
{
    return more.empty() ? members : members + "," + more;
}

} // namespace

const std::string &WithEmulator::endpoint()
{
    static const EmulatorProcess process;
    return process.endpoint;
}

Json WithEmulator::control(const std::string &route, const std::string &members, const char *method)
{
    const std::string body = method == std::string_view("GET") ? "" : "{" + members + "}";
    const std::string reply =
        await(launch(send_unsigned(settings_for(endpoint()), method, "/_emulator/" + route, body)));
    return parse_json_object("{\"reply\":" + (reply.empty() ? "null" : reply) + "}")["reply"];
}

void WithEmulator::reset(const std::string &settings)
{
    control("reset");
    control("settings", joined(R"("write_rate_limits":false)", settings));
    control("api/projects/shop", R"("Comment":"c")");
    next_id_ = 0;
}

Json WithEmulator::on_topic(const std::string &route, const std::string &members) const
{
    return control(route, joined(R"("project":"shop","topic":")" + ref_.topic + '"', members));
}

void WithEmulator::fault(const std::string &kind, const std::string &members) const
{
    on_topic("faults", joined(R"("kind":")" + kind + '"', members));
}

void WithEmulator::create_topic(int shards, const std::string &members) const
{
    JsonObject body;
    body.add("ShardCount", shards)
        .add("Lifecycle", 1)
        .add("RecordType", "TUPLE")
        .add("Comment", "c");
    body.add("RecordSchema",
             R"({"fields":[{"name":"id","type":"BIGINT"},{"name":"note","type":"STRING"}]})");
    const std::string text = body.text();
    control("api/projects/shop/topics/" + ref_.topic,
            joined(text.substr(1, text.size() - 2), members));
}

std::vector<Values> WithEmulator::add(int shard, int count, const std::string &members,
                                      const std::string &note)
{
    std::vector<Values> rows;
    std::string records;
    for (int i = 0; i < count; ++i) {
        const std::string id = std::to_string(next_id_++);
        rows.push_back({id, note});
        records.append(i > 0 ? "," : "").append(R"({"values":[")").append(id);
        records.append("\",\"").append(note).append("\"]}");
    }
    on_topic(
        "publish",
        joined("\"shard\":" + std::to_string(shard) + ",\"records\":[" + records + "]", members));
    return rows;
}

std::vector<Json> WithEmulator::requests(const std::string &action)
{
    const Json reply = control("requests", "", "GET");
    std::vector<Json> list = reply.kind == Json::Kind::List ? reply.items : reply["requests"].items;
    std::erase_if(list, [&](const Json &request) { return request["action"].text != action; });
    return list;
}

std::unique_ptr<ShardFeed> WithEmulator::open(int shard, Position from,
                                              std::optional<int64_t> until)
{
    return TopicReader(client_, ref_, await(client_.describe(ref_)), options_)
        .open(shard, from, until);
}

std::map<int, std::vector<Values>> WithEmulator::scan()
{
    const TopicSurvey survey = await(client_.survey(ref_));
    TopicReader reader(client_, ref_, survey.topic, options_);
    std::map<int, std::unique_ptr<ShardFeed>> feeds;
    for (const ShardExtent &extent : survey.shards)
        feeds[extent.shard.id] =
            reader.open(extent.shard.id, {extent.oldest_sequence, 0}, extent.end_sequence);
    std::map<int, std::vector<Values>> rows;
    for (const auto &[shard, feed] : feeds) {
        const Reading reading = drain(*feed);
        if (reading.error)
            throw std::runtime_error(all_text(*reading.error));
        EXPECT_EQ(feed->state(), FeedState::Ended);
        if (!reading.rows.empty())
            rows[shard] = reading.rows;
    }
    return rows;
}

} // namespace datahub::client::test
