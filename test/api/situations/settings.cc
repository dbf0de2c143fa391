// Settings as people type them: ordinary spellings work, and the rest is named.
#include "support/network.h"
#include "support/pair.h"

#include <netinet/in.h>

#include <cstring>

namespace weft::test {

namespace {

struct Typed {
    const char* name;
    const char* value;
};

constexpr Typed usable[] = {
    {"FI_WEFT_LINKS", ""},
    {"FI_WEFT_LINKS", "verbs,tcp"},
    {"FI_WEFT_IFACE", " lo "},
    {"FI_WEFT_IFACE", "127.0.0.0/8"},
    {"FI_WEFT_IFACE", "lo,^docker0"},
    {"FI_WEFT_PORTS", ""},
    {"FI_WEFT_PORTS", " 20000 - 29999 "},
    {"FI_WEFT_TIMEOUT", "45"},
    {"FI_WEFT_TIMEOUT", "20000ms"},
    {"FI_WEFT_TIMEOUT", "2 MIN"},
    {"FI_WEFT_TIMEOUT", "1h"},
    {"FI_WEFT_UNEXPECTED_MAX", ""},
    {"FI_WEFT_UNEXPECTED_MAX", "1 GB"},
    {"FI_WEFT_UNEXPECTED_MAX", "16mib"},
};

constexpr Typed unusable[] = {
    {"FI_WEFT_LINKS", "shm,pigeon"},    {"FI_WEFT_IFACE", "nosuch0"},
    {"FI_WEFT_IFACE", "127.0.0.0/33"},  {"FI_WEFT_PORTS", "50100-50000"},
    {"FI_WEFT_PORTS", "50000-70000"},   {"FI_WEFT_PORTS", "50000-"},
    {"FI_WEFT_PORTS", "http"},          {"FI_WEFT_TIMEOUT", "soon"},
    {"FI_WEFT_TIMEOUT", "-1"},          {"FI_WEFT_UNEXPECTED_MAX", "3x"},
    {"FI_WEFT_UNEXPECTED_MAX", "-64k"}, {"FI_WEFT_UNEXPECTED_MAX", "99999999999999999999G"},
};

// How many 1 KiB messages a receiver with this room takes before it has a receive for them.
std::uint64_t messages_held_with(const char* room)
{
    constexpr std::uint64_t count = 200;
    const Setting setting{"FI_WEFT_UNEXPECTED_MAX", room};
    Pair pair;
    std::array<const Op*, count> sends{};
    for (const Op*& send : sends)
        send = &pair.send_ahead(KiB);
    pair.check_round_trip();
    settle();
    std::uint64_t held = 0;
    for (const Op* send : sends)
        held += send->done() ? 1 : 0;
    for (const Op* send : sends)
        check_delivered(*send, pair.b.receive(KiB));
    return held;
}

} // namespace

TEST(ordinary_spellings_work_in_silence)
{
    for (const auto& [name, value] : usable) {
        const Note note{name, value};
        const Setting setting{name, value};
        CHECK_EQ(stderr_of([] { Pair{}.check_round_trip(); }), "");
    }
}

TEST(an_unusable_value_is_named_at_the_default_log_level_and_nothing_is_found)
{
    for (const auto& [name, value] : unusable) {
        const Note note{name, value};
        const Setting setting{name, value};
        const std::string said = stderr_of([] { CHECK(!find_info(weft_hints().get())); });
        CHECK_CONTAINS(said, name);
        CHECK_CONTAINS(said, value);
    }
    CHECK(find_info(weft_hints().get()) != nullptr);
}

TEST(a_size_means_the_same_however_it_is_spelt)
{
    const std::uint64_t in_bytes = messages_held_with("65536");
    CHECK_GT(in_bytes, messages_held_with("64")); // What strtol would make of "64k".
    CHECK_LE(in_bytes, 64);
    for (const char* room : {"64k", "64K", " 64 KiB", "64kB"}) {
        const Note note{"room", room};
        CHECK_EQ(messages_held_with(room), in_bytes);
    }
}

TEST(links_are_tried_in_the_order_given_whatever_their_case)
{
    for (const auto& [value, best] :
         {std::pair{"TCP, Shm", LinkKind::tcp}, std::pair{" Shm ,TCP", LinkKind::shm}}) {
        const Note note{"links", value};
        const Setting setting{"FI_WEFT_LINKS", value};
        Process peer{[](const Channel& parent) {
            Endpoint endpoint;
            connect(endpoint, parent);
        }};
        Endpoint endpoint;
        connect(endpoint, peer);
        peer.join();
        CHECK_EQ(endpoint.counters().on(best, Counter::messages_received), 1);
    }
}

TEST(endpoints_listen_within_the_port_range)
{
    enter_private_host();
    const Setting ports{"FI_WEFT_PORTS", "50000-50001"};
    const Pair pair{{.addr_format = FI_SOCKADDR_IN}};
    const auto port_of = [](const Endpoint& endpoint) {
        sockaddr_in address{};
        std::memcpy(&address, endpoint.name().data(), sizeof address);
        return ntohs(address.sin_port);
    };
    CHECK_EQ(std::min(port_of(pair.a), port_of(pair.b)), 50000);
    CHECK_EQ(std::max(port_of(pair.a), port_of(pair.b)), 50001);
}

} // namespace weft::test
