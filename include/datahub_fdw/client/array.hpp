// A growing array for the bulk of a page. Unlike std::vector it leaves new elements uninitialised,
// and it recycles large blocks, which malloc would return to the kernel and fault in again.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

namespace datahub::client {

// These may be called from any thread. A block can be somewhat larger than was asked for.
std::span<std::byte> acquire_block(size_t bytes);
void release_block(std::span<std::byte> block) noexcept;
void free_spare_blocks() noexcept;
void free_spare_blocks_if_unused() noexcept;

template <class T>
class Array {
    static_assert(std::is_trivially_copyable_v<T>);

public:
    Array() = default;
    Array(Array &&other) noexcept
        : block_(std::exchange(other.block_, {})), size_(std::exchange(other.size_, 0))
    {
    }
    Array &operator=(Array other) noexcept
    {
        std::swap(block_, other.block_);
        std::swap(size_, other.size_);
        return *this;
    }
    ~Array() { release_block(block_); }

    T *data() const { return reinterpret_cast<T *>(block_.data()); }
    size_t size() const { return size_; }
    std::span<T> span() const { return {data(), size_}; }
    size_t bytes_held() const { return block_.size(); }
    bool has_room(size_t count) const { return (size_ + count) * sizeof(T) <= block_.size(); }

    void reserve(size_t capacity)
    {
        if (capacity * sizeof(T) <= block_.size())
            return;
        const std::span<std::byte> larger = acquire_block(capacity * sizeof(T));
        if (size_ > 0)
            std::memcpy(larger.data(), block_.data(), size_ * sizeof(T));
        release_block(std::exchange(block_, larger));
    }

    // Returns the first of `count` new, uninitialised elements.
    T *extend(size_t count)
    {
        if (!has_room(count))
            reserve(std::max(size_ + count, size_ + size_ / 2));
        size_ += count;
        return data() + size_ - count;
    }

    T *append(std::span<const T> values)
    {
        T *first = extend(values.size());
        std::copy(values.begin(), values.end(), first);
        return first;
    }

    void push_back(const T &value) { *extend(1) = value; }
    void truncate(size_t size) { size_ = std::min(size_, size); }

private:
    std::span<std::byte> block_;
    size_t size_ = 0;
};

using Bytes = Array<char>;

inline std::string_view view(const Bytes &bytes)
{
    return {bytes.data(), bytes.size()};
}

inline Bytes to_bytes(std::string_view text)
{
    Bytes bytes;
    bytes.append(text);
    return bytes;
}

} // namespace datahub::client
