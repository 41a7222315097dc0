// Settings as people type them.
#include "client_support.hpp"
#include "datahub_fdw/client/api/credentials.hpp"
#include "datahub_fdw/client/api/session.hpp"

namespace datahub::client::test {
namespace {

TEST(Settings, EndpointsAreNormalised)
{
    EXPECT_EQ(normalize_endpoint(" dh.example.com/\n"), "https://dh.example.com");
    EXPECT_EQ(normalize_endpoint("HTTP://DH.example.com:8080//"), "http://dh.example.com:8080");
    EXPECT_EQ(normalize_endpoint("localhost:443"), "https://localhost:443");
    EXPECT_EQ(normalize_endpoint("http://[::1]:80"), "http://[::1]:80");
    EXPECT_EQ(normalize_endpoint("[::1]"), "https://[::1]");
}

TEST(Settings, BadEndpointsAreRefusedWithoutBeingQuoted)
{
    for (const char *endpoint :
         {"", "https://", "file:///hunter2", "ftp://a", "https://me:hunter2@a", "a/hunter2", "a?b",
          "a#b", "a b", "a\r\nb: c", "a:0", "a:65536", "a:hunter2", "a:", "[::1", "http:/a",
          "a%2f"}) {
        const Error error = error_of([&] { normalize_endpoint(endpoint); });
        EXPECT_EQ(error.kind(), ErrorKind::BadSetting) << endpoint;
        EXPECT_THAT(all_text(error), Not(HasSubstr("hunter2")));
    }
}

TEST(Settings, NamesCannotLeaveTheirPlaceInAPath)
{
    EXPECT_NO_THROW(check_name("topic", std::string(128, 'a')));
    for (const std::string name : {"", "..", "a/b", "a%2f", "a?b", "a\nb", "a\"b", "\xe8\xae\xa2"})
        EXPECT_THROW(check_name("topic", name), Error) << name;
    EXPECT_THROW(check_name("topic", std::string(129, 'a')), Error);
}

TEST(Settings, KeysAreTrimmedAndCannotAddHeaders)
{
    Settings settings = settings_for("example.com");
    settings.access_key = " secret\r\n";
    EXPECT_EQ(CredentialSource(settings).current().access_key, "secret");
    settings.security_token = "hunter2\r\nHost: elsewhere";
    const Error error = error_of([&] { Client{settings}; });
    EXPECT_THAT(error.message(), HasSubstr("security_token"));
    EXPECT_THAT(all_text(error), Not(HasSubstr("hunter2")));
    settings.security_token = settings.access_key = "";
    EXPECT_THAT(error_of([&] { Client{settings}; }).message(), HasSubstr("no access_key"));
}

TEST(Settings, DatesAreInEnglish)
{
    EXPECT_EQ(http_date(1798190108999), "Fri, 25 Dec 2026 09:15:08 GMT");
}

std::string utf16(std::string_view text, bool little_endian)
{
    std::string wide;
    for (const char c : text)
        wide += little_endian ? std::string{c, '\0'} : std::string{'\0', c};
    return wide;
}

TEST(CredentialsFile, TakesWhatWindowsSaves)
{
    const std::string text = "{\r\n\"AccessKeyId\": \"id\",\r\n\"AccessKeySecret\": \"key \",\r\n"
                             "\"SecurityToken\": \"token\"\r\n}\r\n";
    for (const std::string &content : {text, "\xEF\xBB\xBF" + text, "\xFF\xFE" + utf16(text, true),
                                       "\xFE\xFF" + utf16(text, false), utf16(text, true),
                                       utf16(text, false), "{\"Credentials\":" + text + "}"})
        EXPECT_EQ(parse_credentials_file(content, "f"), (Credentials{"id", "key", "token"}));
}

TEST(CredentialsFile, IgnoresTextInAnyEncodingOutsideTheKeys)
{
    const std::string keys = R"(","AccessKeyId":"id","AccessKeySecret":"key"})";
    const std::string start = R"({"Note":")";
    // GBK; a character whose low byte is a quote; half a surrogate pair; an appended newline.
    const std::string contents[] = {
        start + "\xC3\xDC\xD4\xBF" + keys, utf16(start, true) + "\x22\x4E" + utf16(keys, true),
        utf16(start, false) + "\xD8\x3D" + utf16(keys, false), utf16(start + keys, false) + "\n"};
    for (const std::string &content : contents)
        EXPECT_EQ(parse_credentials_file(content, "f"), (Credentials{"id", "key", ""}));
}

TEST(CredentialsFile, SaysWhatIsWrongAndNothingOfItsContent)
{
    const TemporaryFile file;
    const auto problem = [](const std::string &path) {
        Settings settings;
        settings.credentials_file = path;
        return all_text(error_of([&] { CredentialSource(settings).current(); }));
    };
    file.write("AccessKeySecret=hunter2");
    EXPECT_THAT(problem(file.path()),
                AllOf(HasSubstr("not a valid JSON"), Not(HasSubstr("hunter2"))));
    file.write(R"({"AccessKeyId":"id"})");
    EXPECT_THAT(problem(file.path()), HasSubstr("has no AccessKeySecret"));
    file.write(std::string(100'000, ' '));
    EXPECT_THAT(problem(file.path()), HasSubstr("too large"));
    EXPECT_THAT(problem(file.path() + "-absent"), HasSubstr("No such file"));
    EXPECT_THAT(problem(testing::TempDir()), HasSubstr("not a regular file"));
}

TEST(CredentialsFile, IsReadAgainAndMayBeHalfWritten)
{
    const TemporaryFile file;
    Settings settings;
    settings.credentials_file = file.path();
    CredentialSource source(settings);
    file.write(R"({"AccessKeyId":"one","AccessKeySecret":"k"})");
    EXPECT_EQ(source.current().access_id, "one");
    file.write(R"({"AccessKeyId":"th)");
    EXPECT_EQ(source.current().access_id, "one");
    file.write(R"({"AccessKeyId":"three","AccessKeySecret":"k"})");
    EXPECT_EQ(source.current().access_id, "three");
}

} // namespace
} // namespace datahub::client::test
