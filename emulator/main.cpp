#include "api/service.hpp"
#include "control/control.hpp"
#include "server/http.hpp"
#include "text.hpp"

#include <getopt.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

namespace datahub::emulator {
namespace {

constexpr const char *usage =
    "Usage: datahub-emulator --access-id ID --access-key SECRET [OPTION]...\n"
    "Serves an in-memory DataHub, and prints its endpoint when ready.\n"
    "\n"
    "  --listen HOST:PORT  default 127.0.0.1:0; port 0 picks a free one\n"
    "  --tls-cert FILE     serve HTTPS with this PEM chain\n"
    "  --tls-key FILE      and this key\n"
    "\n"
    "The control routes under /_emulator/ need no signature, so keep it on loopback.\n";

struct Arguments {
    ListenOptions listen{"127.0.0.1", 0, "", ""};
    std::string access_id;
    std::string access_key;
    bool help = false;
};

void parse_address(std::string_view address, ListenOptions &listen)
{
    const size_t colon = address.rfind(':');
    const auto port = parse_number<uint16_t>(address.substr(colon + 1));
    if (colon == 0 || colon == std::string_view::npos || !port)
        throw std::invalid_argument("--listen takes HOST:PORT");
    listen.host =
        address.starts_with('[') ? address.substr(1, colon - 2) : address.substr(0, colon);
    listen.port = *port;
}

Arguments parse_arguments(int count, char **words)
{
    const option options[] = {{"listen", required_argument, nullptr, 'l'},
                              {"access-id", required_argument, nullptr, 'i'},
                              {"access-key", required_argument, nullptr, 's'},
                              {"tls-cert", required_argument, nullptr, 'c'},
                              {"tls-key", required_argument, nullptr, 'k'},
                              {"help", no_argument, nullptr, 'h'},
                              {}};
    Arguments given;
    for (int flag = 0; (flag = getopt_long(count, words, "", options, nullptr)) != -1;) {
        switch (flag) {
        case 'l':
            parse_address(optarg, given.listen);
            break;
        case 'i':
            given.access_id = optarg;
            break;
        case 's':
            given.access_key = optarg;
            break;
        case 'c':
            given.listen.tls_certificate = optarg;
            break;
        case 'k':
            given.listen.tls_key = optarg;
            break;
        case 'h':
            given.help = true;
            return given;
        default:
            throw std::invalid_argument("bad option");
        }
    }
    if (optind < count)
        throw std::invalid_argument("only options are taken");
    if (given.access_id.empty() || given.access_key.empty())
        throw std::invalid_argument("--access-id and --access-key are required");
    if (given.listen.tls_certificate.empty() != given.listen.tls_key.empty())
        throw std::invalid_argument("--tls-cert and --tls-key go together");
    return given;
}

void prepare_process()
{
    // Nothing is kept on disk, so there is nothing to finish.
    for (const int signal : {SIGTERM, SIGINT})
        std::signal(signal, [](int) { std::_Exit(EXIT_SUCCESS); });
    std::signal(SIGPIPE, SIG_IGN);
    // The usual soft limit is 1,024 descriptors.
    rlimit files{};
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

int run(const Arguments &arguments)
{
    if (arguments.help)
        return std::fputs(usage, stdout) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
    prepare_process();
    static State state(arguments.access_id, arguments.access_key);
    serve(arguments.listen, [](const Request &request) {
        return request.path.starts_with(control_prefix) ? answer_control(state, request)
                                                        : answer_client(state, request);
    });
    return EXIT_SUCCESS;
}

} // namespace
} // namespace datahub::emulator

int main(int count, char **words)
{
    using namespace datahub::emulator;
    try {
        return run(parse_arguments(count, words));
    } catch (const std::invalid_argument &error) {
        std::fprintf(stderr, "datahub-emulator: %s\n\n%s", error.what(), usage);
        return 2;
    } catch (const std::exception &error) {
        std::fprintf(stderr, "datahub-emulator: %s\n", error.what());
        return EXIT_FAILURE;
    }
}
