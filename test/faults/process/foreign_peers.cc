// Callers and listeners that are not weft, or not this version, played over bare sockets.
#include "support/network.h"
#include "wire/handshake.h"

namespace weft::test {
namespace {

constexpr Preamble from_the_future{.version = wire_version + 1};

// A job on TCP, of which a is the one that strangers call.
struct Site {
    std::uint64_t strangers() const { return pair.a.counters().total(Counter::strangers); }

    void check_it_goes_on_after(std::uint64_t count)
    {
        wait_until([&] { return strangers() >= count; });
        pair.check_round_trip();
        Endpoint newcomer;
        pair.admit(newcomer);
        check_delivered(newcomer.send(A, 8), pair.a.receive(8, {.ignore = any_tag}));
        CHECK_EQ(strangers(), count);
        CHECK_EQ(pair.a.counters().total(Counter::peers), 2);
        CHECK_EQ(pair.a.counters().total(Counter::failures), 0);
    }

    Setting only_tcp{"FI_WEFT_LINKS", "tcp"};
    Pair pair;
    std::uint16_t port = port_in(pair.a.name());
};

// Sends to a listener that answers as given, and returns the text of the error.
std::string error_after(const std::function<void(const BareSocket&)>& answer)
{
    const Setting only_tcp{"FI_WEFT_LINKS", "tcp"};
    const BareListener listener;
    Endpoint endpoint;
    CHECK_EQ(fi_av_insertsvc(endpoint.av(), "127.0.0.1", listener.service(), nullptr, 0, nullptr),
             1);
    const Op& send = endpoint.send(0, 8);
    const BareSocket call{listener};
    call.receive(sizeof(Preamble));
    answer(call);
    return fails_with(FI_EHOSTUNREACH, send).text;
}

} // namespace

TEST(a_browser_noise_and_silence_are_dropped_and_counted_while_the_job_goes_on)
{
    const Setting timeout{"FI_WEFT_TIMEOUT", "1"};
    Site site;
    const std::array silent{BareSocket{site.port}, BareSocket{site.port}};
    const BareSocket stammerer{site.port};
    stammerer.send_value(Preamble{});

    const BareSocket browser{site.port};
    browser.send_value("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n");
    CHECK(browser.await_hangup().empty());

    constexpr std::uint64_t noisy_callers = 40;
    for (std::uint64_t seed = 0; seed < noisy_callers; ++seed) {
        const Note note{"seed", seed};
        const BareSocket noisy{site.port};
        if (seed % 2 == 1)
            noisy.send_value(Preamble{});
        noisy.send(pattern(KiB, seed));
        noisy.await_hangup();
        site.pair.check_round_trip();
    }

    for (const BareSocket* caller : {&silent[0], &silent[1], &stammerer})
        CHECK(caller->await_hangup().empty());
    site.check_it_goes_on_after(silent.size() + 2 + noisy_callers);
}

TEST(a_caller_of_another_wire_version_is_told_this_one)
{
    Site site;
    const BareSocket caller{site.port};
    caller.send_value(from_the_future);
    const auto answer = load<Preamble>(caller.receive(sizeof from_the_future).data());
    CHECK_EQ(answer.code, HandshakeCode::wrong_version);
    CHECK_EQ(answer.version, wire_version);
    caller.await_hangup();
    site.check_it_goes_on_after(1);
}

TEST(a_listener_of_another_wire_version_fails_the_send_with_both_versions)
{
    const std::string text = error_after([](const BareSocket& call) {
        Preamble refusal = from_the_future;
        refusal.code = HandshakeCode::wrong_version;
        call.send_value(refusal);
    });
    const std::string reason = text.substr(std::min(text.find("version"), text.size()));
    CHECK_CONTAINS(reason, " " + std::to_string(wire_version));
    CHECK_CONTAINS(reason, " " + std::to_string(from_the_future.version));
}

TEST(a_listener_that_is_not_weft_fails_the_send_with_that_reason)
{
    const auto answer = [](const BareSocket& call) { call.send_value("HTTP/1.1 400 Bad\r\n\r\n"); };
    CHECK_CONTAINS(error_after(answer), "not weft");
}

} // namespace weft::test
