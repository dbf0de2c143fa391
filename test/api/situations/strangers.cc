// Callers that are not what they should be, played over a bare socket to a port of the test's own.
#include <sys/socket.h>

#include "support/network.h"
#include "support/pair.h"
#include "wire/handshake.h"

namespace weft::test {
namespace {

// An endpoint that is open to anyone who has its port, beside an ordinary peer.
struct Site {
    Site() { introduce({&open, &peer}); }

    void check_it_still_works() { check_delivered(peer.send(A, 8), open.receive(8)); }

    std::string port = free_port();
    Endpoint open{{.node = "127.0.0.1", .service = port.c_str()}};
    Endpoint peer;
};

class Caller {
public:
    explicit Caller(const Site& site) : socket_{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)}
    {
        const sockaddr_in address{
            AF_INET, htons(std::stoi(site.port)), {htonl(INADDR_LOOPBACK)}, {}};
        CHECK_EQ(
            ::connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
            0);
    }

    void send(const auto& value) const
    {
        CHECK_EQ(::send(socket_.get(), &value, sizeof value, MSG_NOSIGNAL), sizeof value);
    }

    Greeting::Preamble greet(const Greeting& hello) const
    {
        send(hello);
        Greeting answer = hello;
        CHECK_EQ(recv(socket_.get(), &answer, sizeof answer, MSG_WAITALL), sizeof answer);
        return answer.preamble;
    }

    void await_hangup() const
    {
        wait_until([&] {
            std::array<char, 256> ignored{};
            const ssize_t size = recv(socket_.get(), ignored.data(), ignored.size(), MSG_DONTWAIT);
            return size == 0 || (size < 0 && errno != EAGAIN);
        });
    }

private:
    Descriptor socket_;
};

constexpr Greeting hello_by_port{
    .preamble = {}, .sender = PeerKey{7}, .flags = Greeting::target_is_address, .host = {}};

} // namespace

TEST(callers_that_fail_the_handshake_are_dropped_and_counted)
{
    Site site;
    const Caller silent{site};

    const Caller browser{site};
    browser.send("GET / HTTP/1.1\r\n\r\n");
    browser.await_hangup();

    Greeting newer = hello_by_port;
    newer.preamble.version = wire_version + 1;
    const Greeting::Preamble answer = Caller{site}.greet(newer);
    CHECK(answer.verdict == Verdict::wrong_version && answer.version == wire_version);

    Greeting misdirected = hello_by_port;
    misdirected.flags = 0;
    CHECK_EQ(Caller{site}.greet(misdirected).verdict, Verdict::wrong_endpoint);

    wait_until([&] { return site.open.counters().on(LinkKind::tcp, Counter::strangers) == 3; });
    site.check_it_still_works();
}

TEST(a_peer_that_breaks_the_protocol_fails_alone)
{
    const auto check_fails_after = [](const auto& frame, std::string_view cause) {
        Site site;
        const Caller caller{site};
        CHECK_EQ(caller.greet(hello_by_port).verdict, Verdict::welcome);
        const Op& receive = site.open.receive(8, {.tag = 1});
        caller.send(OfferFrame{{FrameType::offer, frame_flag::tagged}, 1, 0, 8, 0});
        caller.send(frame);
        CHECK_CONTAINS(fails_with(FI_EIO, receive).text, cause);
        caller.await_hangup();
        site.check_it_still_works();
    };
    check_fails_after(FramePrefix{FrameType{99}}, "unknown type 99");
    check_fails_after(ChunkFrame{{FrameType::chunk, 0, 0, 9}, 0, 0}, "9 bytes for offset 0");
    check_fails_after(ChunkFrame{{FrameType::chunk, 0, 0, 8}, 0, 5}, "transfer 5");
    check_fails_after(PullFrame{{FrameType::pull}, 8, 3, 0}, "not on offer");
    check_fails_after(StatusFrame{{FrameType::status}, 1000, 0}, "acknowledged 1000");
    check_fails_after(StatusFrame{{FrameType::status}, 0, UINT64_MAX}, "credit");
    check_fails_after(MessageFrame{{FrameType::message, 0, 0, UINT32_MAX}, 0, 0},
                      "with credit for");
    check_fails_after(MessageFrame{{FrameType::message, 0, 4, 0}, 0, 0}, "context 4");
}

} // namespace weft::test
