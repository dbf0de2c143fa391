#include "state.h"

#include <arpa/inet.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace weft::test::shim {
namespace {

struct Word {
    std::string_view name; // Ends in '=' if a value follows.
    Pretence::Value Pretence::*field;
};

constexpr auto vocabulary = std::to_array<Word>({
    {"no-srq", &Pretence::no_srq},
    {"no-windows", &Pretence::no_windows},
    {"relaxed-only", &Pretence::relaxed_only},
    {"coherent-atomics", &Pretence::coherent_atomics},
    {"mana", &Pretence::mana},
    {"vendor=", &Pretence::vendor},
    {"ece=", &Pretence::ece},
    {"address-errors=", &Pretence::address_errors},
    {"route-errors=", &Pretence::route_errors},
    {"silent=", &Pretence::silent_address},
    {"no-port-active", &Pretence::no_port_active},
    {"record", &Pretence::records},
});

std::uint32_t value_of(const std::string& text)
{
    if (in_addr address{}; inet_pton(AF_INET, text.c_str(), &address) == 1)
        return address.s_addr;
    char* end = nullptr;
    const auto number = static_cast<std::uint32_t>(std::strtoul(text.c_str(), &end, 0));
    if (text.empty() || *end != '\0')
        give_up("'" + text + "' is neither a number nor an IPv4 address");
    return number;
}

void apply(std::string_view word)
{
    const std::size_t equals = word.find('=');
    const bool has_value = equals != std::string_view::npos;
    const std::string_view name = has_value ? word.substr(0, equals + 1) : word;
    for (const Word& known : vocabulary) {
        if (known.name == name) {
            pretence().*known.field =
                has_value ? value_of(std::string{word.substr(equals + 1)}) : 1;
            return;
        }
    }
    give_up("'" + std::string{word} + "' is not among the words in test/verbs/shim/shim.h");
}

[[gnu::constructor]] void start_shim()
{
    const auto release = [] { lasting<std::mutex>().unlock(); };
    pthread_atfork([] { lasting<std::mutex>().lock(); }, release, release);
    if (const char* words = std::getenv("WEFT_TEST_ADAPTER"))
        pretend(words);
}

} // namespace

void pretend(std::string_view words)
{
    while (!words.empty()) {
        const std::string_view word = words.substr(0, words.find(','));
        apply(word);
        words.remove_prefix(std::min(word.size() + 1, words.size()));
    }
    if (pretence().ece != 0) // A queue pair's options are kept in the record.
        pretence().records = 1;
}

Pretence& pretence()
{
    return lasting<Pretence>();
}

std::unique_lock<std::mutex> lock()
{
    return std::unique_lock{lasting<std::mutex>()};
}

Record& locked_record()
{
    return lasting<Record>();
}

Record record()
{
    const auto held = lock();
    return locked_record();
}

void forget_requests()
{
    const auto held = lock();
    locked_record().requests.clear();
    locked_record().most_reads_in_flight = 0;
}

std::optional<std::size_t> find_queue_pair(const ibv_qp* handle)
{
    const std::vector<QueuePair>& all = locked_record().queue_pairs;
    for (std::size_t index = 0; index < all.size(); ++index) {
        if (all[index].handle == handle)
            return index;
    }
    return std::nullopt;
}

void give_up(std::string_view why)
{
    std::fprintf(stderr, "the adapter's shim: %s\n", std::string{why}.c_str());
    std::abort();
}

} // namespace weft::test::shim
