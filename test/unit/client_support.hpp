// What the client's tests share: waiting, catching, and reading feeds.
#pragma once

#include <filesystem>
#include <functional>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "client_wire.hpp"
#include "datahub_fdw/client/read/reader.hpp"

namespace datahub::client::test {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

// Sleeps on wakeup_fd() alone, so a missed wakeup fails the test.
void wait_until(const std::function<bool()> &condition);
// For what wakes nobody.
void poll_until(const std::function<bool()> &condition);

template <class T>
T await(Future<T> future)
{
    wait_until([&] { return future.ready(); });
    return future.get();
}

// Fails the test unless the action throws an Error.
Error error_of(const std::function<void()> &action);

template <class T>
Error error_of(Future<T> future)
{
    wait_until([&] { return future.ready(); });
    return error_of([&] { future.get(); });
}

std::string all_text(const Error &error);

Settings settings_for(const std::string &endpoint, int max_retries = 0);

ReadReply decode(Protocol format, std::string_view body, const Topic &topic);

struct Reading {
    // "sequence.index", with a final "!" if it ends its sequence.
    std::vector<std::string> positions;
    std::vector<Values> rows;
    size_t largest_page = 0;
    std::shared_ptr<const Schema> schema; // the last page's
    std::optional<Error> error;

    std::optional<ErrorKind> failure() const
    {
        return error ? std::optional(error->kind()) : std::nullopt;
    }
};

// Until the feed ends, fails, or is caught up with at least so many records.
Reading drain(ShardFeed &feed, size_t at_least = 0);

std::string read_file(const std::filesystem::path &path);

class TemporaryFile {
public:
    TemporaryFile();
    TemporaryFile(const TemporaryFile &) = delete;
    TemporaryFile &operator=(const TemporaryFile &) = delete;
    ~TemporaryFile();

    const std::string &path() const { return path_; }
    void write(std::string_view content) const;

private:
    std::string path_;
};

} // namespace datahub::client::test
