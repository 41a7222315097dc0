// A record is its destination, the length of the rest, its shard, its key, its cells and its
// attributes. A list begins with its count, and a text with its length.
#include <cstring>

#include "datahub_fdw/fdw/spool.hpp"
#include "datahub_fdw/pg/error.hpp"

extern "C" {
#include "commands/tablespace.h"
#include "utils/resowner.h"
#include "utils/wait_event.h"
}

namespace datahub::fdw {
namespace {

constexpr size_t buffer_bytes = size_t{256} * 1024;

// Stands for a number, or for the length of a text, that is absent.
constexpr uint32 absent = UINT32_MAX;

using Text = std::optional<std::string_view>;

void put_number(std::string &output, uint32 number)
{
    output.append(reinterpret_cast<const char *>(&number), sizeof number);
}

void put_text(std::string &output, Text text)
{
    put_number(output, text ? text->size() : absent);
    output += text.value_or("");
}

std::string_view take_bytes(std::string_view &input, size_t count)
{
    return std::exchange(input, input.substr(count)).substr(0, count);
}

uint32 take_number(std::string_view &input)
{
    uint32 number = 0;
    std::memcpy(&number, take_bytes(input, sizeof number).data(), sizeof number);
    return number;
}

Text take_text(std::string_view &input)
{
    const uint32 length = take_number(input);
    return length != absent ? Text(take_bytes(input, length)) : std::nullopt;
}

} // namespace

void Spool::append(uint32 destination, const client::OutgoingRecord &record)
{
    put_number(tail_, destination);
    put_number(tail_, 0);
    const size_t start = tail_.size();
    put_number(tail_, record.shard ? static_cast<uint32>(*record.shard) : absent);
    put_text(tail_, record.shard_key);
    put_number(tail_, record.cells.size());
    for (const client::Cell &cell : record.cells)
        put_text(tail_, cell.is_null() ? Text() : cell.text());
    put_number(tail_, record.attributes.size());
    for (const client::Attribute &attribute : record.attributes) {
        put_text(tail_, attribute.key);
        put_text(tail_, attribute.value);
    }
    const uint32 length = tail_.size() - start;
    std::memcpy(tail_.data() + start - sizeof length, &length, sizeof length);

    if (tail_.size() >= buffer_bytes)
        spill();
}

void Spool::spill()
{
    pg::call([&] {
        if (!file_) {
            PrepareTempTablespaces();
            // After an error, the abort sets the owner.
            ResourceOwner owner = std::exchange(CurrentResourceOwner, TopTransactionResourceOwner);
            file_ = OpenTemporaryFile(false);
            CurrentResourceOwner = owner;
        }
        const int bytes = static_cast<int>(tail_.size());
        if (FileWrite(*file_, tail_.data(), bytes, file_size_, WAIT_EVENT_BUFFILE_WRITE) != bytes)
            ereport(ERROR, errcode_for_file_access(),
                    errmsg("could not write to file \"%s\": %m", FilePathName(*file_)));
    });
    file_size_ = size();
    tail_.clear();
}

void Spool::truncate(int64 size) noexcept
{
    if (size < file_size_) {
        file_size_ = size;
        // This only gives the space back, so a failure does no harm.
        FileTruncate(*file_, size, WAIT_EVENT_BUFFILE_TRUNCATE);
    }
    tail_.resize(size - file_size_);
}

void Spool::close()
{
    if (const std::optional<File> file = std::exchange(file_, std::nullopt))
        pg::call([&] { FileClose(*file); });
}

// The bytes are all in the file or all in the tail.
std::string_view Spool::Reader::take(size_t bytes)
{
    const int64 from = std::exchange(offset_, offset_ + static_cast<int64>(bytes));
    if (from >= spool_->file_size_)
        return std::string_view(spool_->tail_).substr(from - spool_->file_size_, bytes);
    if (offset_ > window_offset_ + std::ssize(window_)) {
        window_offset_ = from;
        window_.resize(std::min<size_t>(std::max(bytes, buffer_bytes), spool_->file_size_ - from));
        const File file = spool_->file_.value();
        const int wanted = static_cast<int>(window_.size());
        pg::call([&] {
            errno = EIO; // a short read sets none
            if (FileRead(file, window_.data(), wanted, from, WAIT_EVENT_BUFFILE_READ) != wanted)
                ereport(ERROR, errcode_for_file_access(),
                        errmsg("could not read file \"%s\": %m", FilePathName(file)));
        });
    }
    return std::string_view(window_).substr(from - window_offset_, bytes);
}

std::optional<uint32> Spool::Reader::next()
{
    if (offset_ == spool_->size())
        return std::nullopt;
    std::string_view header = take(2 * sizeof(uint32));
    const uint32 destination = take_number(header);
    encoded_ = take(take_number(header));
    return destination;
}

client::OutgoingRecord Spool::Reader::record()
{
    std::string_view input = encoded_;
    client::OutgoingRecord record;
    if (const uint32 shard = take_number(input); shard != absent)
        record.shard = static_cast<int>(shard);
    record.shard_key = take_text(input);
    cells_.resize(take_number(input));
    for (client::Cell &cell : cells_) {
        const Text text = take_text(input);
        cell = text ? client::Cell::of_text(*text) : client::null_cell;
    }
    attributes_.resize(take_number(input));
    for (client::Attribute &attribute : attributes_) {
        attribute.key = take_text(input).value();
        attribute.value = take_text(input).value();
    }
    record.cells = cells_;
    record.attributes = attributes_;
    return record;
}

} // namespace datahub::fdw
