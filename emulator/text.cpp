#include "text.hpp"

#include "error.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <rapidjson/encodings.h>
#include <rapidjson/memorystream.h>

#include <algorithm>
#include <cctype>

namespace datahub::emulator {

std::string lower(std::string_view text)
{
    std::string result(text);
    for (char &c : result)
        c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    return result;
}

std::string upper(std::string_view text)
{
    std::string result(text);
    for (char &c : result)
        c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
    return result;
}

bool same_name(std::string_view left, std::string_view right)
{
    return left.size() == right.size() && lower(left) == lower(right);
}

bool is_name(std::string_view text, size_t shortest, size_t longest)
{
    return text.size() >= shortest && text.size() <= longest &&
           std::ranges::all_of(text, [](unsigned char c) { return std::isalnum(c) || c == '_'; });
}

bool is_utf8(std::string_view text)
{
    rapidjson::MemoryStream stream(text.data(), text.size());
    unsigned code_point = 0;
    while (stream.Tell() < text.size())
        if (!rapidjson::UTF8<>::Decode(stream, &code_point))
            return false;
    return true;
}

std::vector<std::string_view> split(std::string_view text, char separator)
{
    std::vector<std::string_view> parts;
    while (!text.empty()) {
        const size_t end = std::min(text.find(separator), text.size());
        if (end > 0)
            parts.push_back(text.substr(0, end));
        text.remove_prefix(std::min(end + 1, text.size()));
    }
    return parts;
}

std::string join(const std::vector<std::string_view> &words)
{
    return fmt::to_string(fmt::join(words, ", "));
}

std::string printable(std::string_view text)
{
    constexpr size_t longest = 140; // shows any valid name whole
    std::string result;
    for (const char c : text.substr(0, longest))
        result += std::isprint(static_cast<unsigned char>(c)) ? c : '?';
    return text.size() > longest ? result + "..." : result;
}

std::string quote(std::string_view text)
{
    return fmt::format("'{}'", printable(text));
}

std::string to_base64(std::string_view bytes)
{
    std::string text((bytes.size() + 2) / 3 * 4, '\0');
    EVP_EncodeBlock(reinterpret_cast<unsigned char *>(text.data()),
                    reinterpret_cast<const unsigned char *>(bytes.data()),
                    static_cast<int>(bytes.size()));
    return text;
}

std::string from_base64(std::string_view text)
{
    std::string bytes(text.size(), '\0');
    const int size = EVP_DecodeBlock(reinterpret_cast<unsigned char *>(bytes.data()),
                                     reinterpret_cast<const unsigned char *>(text.data()),
                                     static_cast<int>(text.size()));
    // OpenSSL counts the padding as data.
    const int padding = int{text.ends_with("=")} + int{text.ends_with("==")};
    if (size < padding)
        malformed_record("{} is not base64.", quote(text));
    bytes.resize(size - padding);
    return bytes;
}

} // namespace datahub::emulator
