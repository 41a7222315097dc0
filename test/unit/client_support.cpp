#include "client_support.hpp"

#include <fstream>
#include <thread>

#include <poll.h>
#include <unistd.h>

#include "datahub_fdw/client/future.hpp"
#include "datahub_fdw/client/limits.hpp"

namespace datahub::client::test {

namespace {

constexpr std::chrono::milliseconds patience = 60s;

// A proxy in the environment must not get the tests' requests.
const int loopback_is_direct = setenv("no_proxy", "*", 1);

} // namespace

void wait_until(const std::function<bool()> &condition)
{
    for (clear_wakeups(); !condition(); clear_wakeups()) {
        pollfd wakeup{wakeup_fd(), POLLIN, 0};
        if (poll(&wakeup, 1, static_cast<int>(patience.count())) == 0)
            throw std::runtime_error("no wakeup came");
    }
}

void poll_until(const std::function<bool()> &condition)
{
    const auto deadline = std::chrono::steady_clock::now() + patience;
    for (; !condition(); std::this_thread::sleep_for(2ms)) {
        if (std::chrono::steady_clock::now() > deadline)
            throw std::runtime_error("the condition never held");
    }
}

Error error_of(const std::function<void()> &action)
{
    try {
        action();
    } catch (const Error &error) {
        return error;
    }
    throw std::runtime_error("no Error was thrown");
}

std::string all_text(const Error &error)
{
    return error.message() + "\n" + error.detail() + "\n" + error.hint() + "\n" + error.code() +
           "\n" + error.request_id();
}

Settings settings_for(const std::string &endpoint, int max_retries)
{
    Settings settings;
    settings.endpoint = endpoint;
    settings.max_retries = max_retries;
    settings.access_id = "unit-test-id";
    settings.access_key = "unit-test-secret";
    return settings;
}

ReadReply decode(Protocol format, std::string_view body, const Topic &topic)
{
    return decode_read_reply(format, to_bytes(body), CellMap(topic, topic.schema),
                             limits::page_bytes);
}

Reading drain(ShardFeed &feed, size_t at_least)
{
    Reading reading;
    const auto take_all = [&] {
        while (feed.state() == FeedState::Ready) {
            const PagePtr page = feed.take();
            reading.largest_page = std::max(reading.largest_page, page->bytes());
            reading.schema = page->schema;
            for (const Record &record : page->records()) {
                reading.positions.push_back(std::to_string(record.sequence) + "." +
                                            std::to_string(record.batch_index) +
                                            (record.ends_sequence ? "!" : ""));
                reading.rows.push_back(values_of(record));
            }
        }
        const FeedState state = feed.state();
        return state == FeedState::Ended ||
               (state == FeedState::CaughtUp && reading.rows.size() >= at_least);
    };
    try {
        wait_until(take_all);
    } catch (const Error &error) {
        reading.error = error;
    }
    return reading;
}

std::string read_file(const std::filesystem::path &path)
{
    std::string content(std::filesystem::file_size(path), '\0');
    std::ifstream(path, std::ios::binary).read(content.data(), std::ssize(content));
    return content;
}

TemporaryFile::TemporaryFile() : path_(testing::TempDir() + "datahub-XXXXXX")
{
    close(mkstemp(path_.data()));
}

TemporaryFile::~TemporaryFile()
{
    unlink(path_.c_str());
}

void TemporaryFile::write(std::string_view content) const
{
    std::ofstream(path_, std::ios::binary) << content;
}

} // namespace datahub::client::test
