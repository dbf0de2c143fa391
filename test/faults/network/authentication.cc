// Callers and listeners that speak the handshake, but lack what it asks them to prove.
#include "relay.h"
#include "support/usage.h"
#include "wire/session_key.h"
#include "wire/stripe.h"

#include <algorithm>

namespace weft::test {
namespace {

constexpr PeerKey made_up_id{7};

weft::Name decoded(const Name& name)
{
    return load<weft::Name>(name.data());
}

Greeting hello_to(const Name& target, PeerKey sender = made_up_id, std::uint8_t flags = 0)
{
    return {.preamble = {},
            .sender = sender,
            .target = decoded(target).key(),
            .nonce = make_secret(),
            .flags = flags,
            .host = {},
            .links = mask_of(static_cast<LinkId>(LinkKind::tcp))};
}

Credential credential_in(const Name& name)
{
    return credential_of(decoded(name).secret, "");
}

// The client's half of a handshake, over a bare socket.
class Caller : public BareSocket {
public:
    Caller(const Name& target, const Greeting& hello, const Credential& credential,
           const ResumePoint& resume_point = {.serial = 1}, const LinkOffer& offer = {},
           const char* host = "127.0.0.1")
        : BareSocket{port_in(target), host}
    {
        send_value(hello);
        if (const auto challenge = await<Greeting>(HandshakeCode::challenge)) {
            session_key.emplace(credential, hello, *challenge);
            send_value(session_key->sign(HandshakeCode::proof, resume_point, offer));
            if (const auto welcome = await<Proof>(HandshakeCode::welcome))
                CHECK(session_key->verifies(*welcome));
        }
    }

    void send_a_message() const
    {
        send_value(MessageFrame{{FrameType::message, frame_flag::tagged, 0, 8}, 0, 0});
        send(pattern(8, 1));
    }

    HandshakeCode code = HandshakeCode::hello; // Of the last answer.
    std::optional<SessionKey> session_key;

private:
    template <class Message>
    std::optional<Message> await(HandshakeCode expected)
    {
        Bytes bytes = receive(sizeof(Preamble));
        code = load<Preamble>(bytes.data()).code;
        if (code != expected)
            return std::nullopt;
        const Bytes rest = receive(sizeof(Message) - sizeof(Preamble));
        std::ranges::copy(rest, std::back_inserter(bytes));
        return load<Message>(bytes.data());
    }
};

// What an endpoint has counted, to tell afterwards that a stranger was dropped and did nothing.
class Watch {
public:
    explicit Watch(const Endpoint& endpoint) : counters_{endpoint.counters()} {}

    void check_dropped(const BareSocket& stranger, Where where = {})
    {
        stranger.await_hangup(where);
        ++strangers_;
        wait_until([&] { return counters_.total(Counter::strangers) >= strangers_; }, where);
        CHECK_EQ(counters_.total(Counter::strangers), strangers_);
        CHECK(effects() == effects_);
    }

private:
    std::array<std::uint64_t, 4> effects() const
    {
        return {counters_.total(Counter::peers), counters_.total(Counter::messages_received),
                counters_.total(Counter::reconnects), counters_.total(Counter::failures)};
    }

    const CountersView& counters_;
    std::uint64_t strangers_ = counters_.total(Counter::strangers);
    std::array<std::uint64_t, 4> effects_ = effects();
};

// Their proofs are good, but they claim to have read bytes that were never sent.
void call_from_an_impossible_position(const Name& target, const std::vector<Greeting>& hellos)
{
    std::deque<BareSocket> callers;
    for (const Greeting& hello : hellos)
        callers.emplace_back(port_in(target)).send_value(hello);
    for (std::size_t i = 0; i < hellos.size(); ++i) {
        const auto challenge = load<Greeting>(callers[i].receive(sizeof(Greeting)).data());
        const SessionKey session_key{credential_in(target), hellos[i], challenge};
        callers[i].send_value(
            session_key.sign(HandshakeCode::proof, {.processed = 1, .serial = 1}));
    }
    for (const BareSocket& caller : callers) {
        CHECK_LT(caller.await_hangup().size(), sizeof(Proof));
        caller.reset_when_closed();
    }
}

bool contains(ByteView bytes, const auto& part)
{
    return memmem(bytes.data(), bytes.size(), part.data(), part.size()) != nullptr;
}

} // namespace

TEST(only_the_peer_of_a_connection_can_add_sockets_to_it)
{
    using enum JoinTicket::Use;
    enter_private_host();
    const Setting only_tcp{"FI_WEFT_LINKS", "tcp"};
    const Setting wire{"FI_WEFT_IFACE", "wire"};
    const OtherHost other;
    other.lay_wire();
    std::optional<Endpoint> endpoint;
    other.visit([&] { endpoint.emplace(); });
    const Name name = endpoint->name();
    constexpr const char* host = "192.0.2.2";
    const Caller first{name, hello_to(name), credential_in(name), {.serial = 5}, {}, host};
    const Credential key = first.session_key.value().for_resuming();
    const auto join = [&](JoinTicket ticket, const Credential& credential,
                          std::uint64_t serial = 5) {
        LinkOffer offer{static_cast<LinkId>(LinkKind::tcp)};
        std::memcpy(offer.address.data(), &ticket, sizeof ticket);
        return Caller{name,       hello_to(name, made_up_id, Greeting::resumes | Greeting::joins),
                      credential, {.serial = serial},
                      offer,      host};
    };

    CHECK_EQ(join({map}, credential_in(name)).code, HandshakeCode::not_admitted);
    CHECK_EQ(join({map}, key, 4).code, HandshakeCode::already_connected);
    CHECK_EQ(join({JoinTicket::Use{77}}, key).code, HandshakeCode::already_connected);
    CHECK_EQ(join({subflow, SubflowId{1}}, key).code, HandshakeCode::already_connected);
    const Caller its_map = join({map}, key);
    const Caller second = join({subflow, SubflowId{1}}, key);
    for (const JoinTicket taken :
         {JoinTicket{map}, {subflow, SubflowId{1}}, {subflow, SubflowId::primary}})
        CHECK_EQ(join(taken, key).code, HandshakeCode::already_connected);

    const Op& receive = endpoint->receive(8);
    second.send_a_message();
    check_pending(receive);
    its_map.send_value(Stripe{0, sizeof(MessageFrame) + 8, SubflowId{1}});
    check_received(receive, 8, 1);
    CHECK_EQ(its_map.receive(1).front(), std::to_integer<std::uint8_t>(stripe_receipt));

    its_map.send_value(Stripe{0, 8, SubflowId{1}}); // It goes back.
    second.await_hangup();
    CHECK_EQ(endpoint->counters().total(Counter::failures), 1);
    CHECK_EQ(endpoint->counters().total(Counter::reconnects), 0);
}

TEST(a_caller_that_knows_the_id_but_not_the_secret_delivers_nothing)
{
    const Setting only_tcp{"FI_WEFT_LINKS", "tcp"};
    Endpoint endpoint;
    const Name name = endpoint.name();
    const Op& receive = endpoint.receive(8);
    Watch watch{endpoint};

    Secret near_miss = decoded(name).secret;
    near_miss.back() ^= std::byte{1};
    for (const Secret& guess : {Secret{}, near_miss}) {
        // It may also claim to have connected by host and port, which needs no secret.
        for (const std::uint8_t flags : {std::uint8_t{0}, Greeting::target_is_address}) {
            const Caller caller{name, hello_to(name, made_up_id, flags), credential_of(guess, "")};
            CHECK_NE(caller.code, HandshakeCode::welcome);
            caller.send_a_message();
            watch.check_dropped(caller);
        }
    }

    const Caller insider{name, hello_to(name), credential_in(name)};
    CHECK_EQ(insider.code, HandshakeCode::welcome);
    CHECK(!receive.done());
    insider.send_a_message();
    check_received(receive, 8, 1);
}

TEST(a_caller_that_sends_frames_in_place_of_its_proof_delivers_nothing)
{
    const Setting only_tcp{"FI_WEFT_LINKS", "tcp"};
    Endpoint endpoint;
    Watch watch{endpoint};
    const BareSocket caller{port_in(endpoint.name())};
    caller.send_value(hello_to(endpoint.name()));
    for (int frames = 0; frames < 4; ++frames)
        caller.send_value(MessageFrame{{FrameType::message, frame_flag::tagged}, 0, 0});
    watch.check_dropped(caller);
}

TEST(a_recorded_conversation_holds_no_secret_and_cannot_be_played_again)
{
    const std::string key = "open sesame";
    const Setting only_tcp{"FI_WEFT_LINKS", "tcp"};
    const Setting job_key{"FI_WEFT_KEY", key.c_str()};
    Endpoint a;
    Endpoint b;
    Relay relay{b.name()};
    const fi_addr_t peer = a.insert(relay.name());
    check_delivered(a.send(peer, 8), b.receive(8));

    for (const Direction direction : {from_client, from_server}) {
        const Bytes& recording = relay.recording(0, direction);
        CHECK_GE(recording.size(), sizeof(Greeting) + sizeof(Proof));
        CHECK(!contains(recording, key));
        for (const Endpoint* endpoint : {&a, &b})
            CHECK(!contains(recording, decoded(endpoint->name()).secret));
    }

    Watch watch{b};
    const BareSocket player{port_in(b.name())};
    player.send(relay.recording(0, from_client));
    watch.check_dropped(player);
    check_delivered(a.send(peer, 8), b.receive(8));
}

// So that nothing but the listener's nonce tells the second call from the first.
TEST(a_proof_that_was_never_used_is_good_for_no_other_call)
{
    const Setting only_tcp{"FI_WEFT_LINKS", "tcp"};
    Endpoint endpoint;
    const Name name = endpoint.name();
    const Greeting hello = hello_to(name);
    const BareSocket first{port_in(name)};
    first.send_value(hello);
    const auto challenge = load<Greeting>(first.receive(sizeof(Greeting)).data());
    const Proof proof =
        SessionKey{credential_in(name), hello, challenge}.sign(HandshakeCode::proof, {.serial = 1});

    Watch watch{endpoint};
    const BareSocket second{port_in(name)};
    second.send_value(hello);
    second.receive(sizeof(Greeting));
    second.send_value(proof);
    watch.check_dropped(second);

    first.send_value(proof);
    CHECK_EQ(load<Proof>(first.receive(sizeof(Proof)).data()).preamble.code,
             HandshakeCode::welcome);
}

TEST(a_listener_that_plays_a_recorded_welcome_is_sent_no_payload)
{
    const Setting only_tcp{"FI_WEFT_LINKS", "tcp"};
    const Setting one_address{"FI_WEFT_IFACE", "127.0.0.1/32"};
    Endpoint listener;
    Endpoint witness;
    Relay relay{listener.name()};
    check_delivered(witness.send(witness.insert(relay.name()), 8), listener.receive(8));
    const ByteView recording = relay.recording(0, from_server);

    const BareListener impostor;
    Endpoint dupe;
    const Op& send = dupe.send(dupe.insert(with_port(listener.name(), impostor.number())), 8);
    const BareSocket call{impostor};
    auto challenge = load<Greeting>(recording.data());
    challenge.target = load<Greeting>(call.receive(sizeof(Greeting)).data()).sender;
    call.send_value(challenge);
    call.receive(sizeof(Proof));
    call.send(recording.subspan(sizeof(Greeting), sizeof(Proof)));

    fails_with(FI_EHOSTUNREACH, send);
    CHECK(call.await_hangup().empty());
    CHECK_EQ(dupe.counters().total(Counter::peers), 0);
}

TEST(even_a_member_of_the_job_cannot_take_over_the_connection_of_another)
{
    const Setting only_tcp{"FI_WEFT_LINKS", "tcp"};
    Pair pair;
    const Name name = pair.b.name();
    const Op& from_a = pair.b.receive(8, {.source = A});
    Watch watch{pair.b};

    const Greeting resuming = hello_to(name, decoded(pair.a.name()).key(), Greeting::resumes);
    for (const Credential& credential :
         {credential_in(name), credential_in(pair.a.name()), Credential{}}) {
        const Caller caller{name, resuming, credential, {.serial = 100}};
        CHECK_NE(caller.code, HandshakeCode::welcome);
        caller.send_a_message();
        watch.check_dropped(caller);
    }

    const Caller afresh{
        name, hello_to(name, resuming.sender), credential_in(name), {.serial = 100}};
    CHECK_NE(afresh.code, HandshakeCode::welcome);
    afresh.send_a_message();
    afresh.await_hangup();

    check_delivered(pair.a.send(B, 8), from_a);
    CHECK_EQ(pair.b.counters().total(Counter::reconnects), 0);
}

TEST(only_the_key_from_its_first_handshake_resumes_a_connection)
{
    const Setting only_tcp{"FI_WEFT_LINKS", "tcp"};
    Endpoint endpoint;
    const Name name = endpoint.name();
    const Caller first{name, hello_to(name), credential_in(name)};
    const Caller other{name, hello_to(name, PeerKey{8}), credential_in(name)};
    const Greeting resuming = hello_to(name, made_up_id, Greeting::resumes);

    Watch watch{endpoint};
    watch.check_dropped(
        Caller{name, resuming, other.session_key.value().for_resuming(), {.serial = 2}});

    const Caller again{name, resuming, first.session_key.value().for_resuming(), {.serial = 2}};
    CHECK_EQ(again.code, HandshakeCode::welcome);
    first.await_hangup();
    again.send_a_message();
    check_received(endpoint.receive(8), 8, 1);
    CHECK_EQ(endpoint.counters().total(Counter::reconnects), 1);
}

TEST(callers_from_an_impossible_position_leave_no_memory_behind)
{
    const Setting only_tcp{"FI_WEFT_LINKS", "tcp"};
    Endpoint endpoint;
    const Name name = endpoint.name();
    std::uint64_t id = 1;
    const auto call = [&](int times) {
        std::vector<Greeting> hellos(50);
        for (; times > 0; times -= static_cast<int>(hellos.size())) {
            std::ranges::generate(hellos, [&] { return hello_to(name, PeerKey{++id}); });
            call_from_an_impossible_position(name, hellos);
        }
    };
    call(600); // More than an endpoint remembers anyway.
    const std::int64_t before = allocated_bytes();
    call(soaking() ? 10'000 : 1'500);
    if (memory_is_measurable())
        CHECK_LT(allocated_bytes() - before, 512 * KiB);
    CHECK_EQ(endpoint.counters().total(Counter::peers), 0);
}

TEST(a_caller_from_an_impossible_position_does_not_keep_the_host_and_port_that_it_claimed)
{
    const Setting only_tcp{"FI_WEFT_LINKS", "tcp"};
    const std::string port = free_port();
    Endpoint owner{{.node = "127.0.0.1", .service = port.c_str()}};
    Endpoint endpoint;
    CHECK_EQ(fi_av_insertsvc(endpoint.av(), "127.0.0.1", port.c_str(), nullptr, 0, nullptr), 1);
    const Op& from_owner = endpoint.receive(8, {.source = 0});

    Greeting hello = hello_to(endpoint.name(), made_up_id, Greeting::sender_is_open);
    hello.host = decoded(owner.name()).host;
    hello.port = port_in(owner.name());
    call_from_an_impossible_position(endpoint.name(), {hello});

    check_delivered(owner.send(owner.insert(endpoint.name()), 8), from_owner);
    check_delivered(endpoint.send(0, 8), owner.receive(8));
}

TEST(a_peer_that_breaks_the_protocol_fails_alone)
{
    const Setting only_tcp{"FI_WEFT_LINKS", "tcp"};
    const auto check_fails_after = [](const auto& frame, std::string_view cause) {
        Pair pair;
        const Name name = pair.a.name();
        const Caller caller{name, hello_to(name), credential_in(name)};
        CHECK_EQ(caller.code, HandshakeCode::welcome);
        const Op& receive = pair.a.receive(8, {.tag = 1});
        caller.send_value(RtsFrame{{FrameType::rts, frame_flag::tagged}, 1, 0, {8, {}, 0, 0}});
        caller.send_value(frame);
        CHECK_CONTAINS(fails_with(FI_EIO, receive).text, cause);
        caller.await_hangup();
        pair.check_round_trip();
    };
    check_fails_after(FramePrefix{FrameType{99}}, "unknown type 99");
    check_fails_after(ChunkFrame{{FrameType::chunk, 0, 0, 9}, 0, 0}, "9 bytes for offset 0");
    check_fails_after(ChunkFrame{{FrameType::chunk, 0, 0, 8}, 0, 5}, "of payload 5");
    check_fails_after(FetchFrame{{FrameType::fetch}, 0, 8, 3}, "payload 3, which is not lent");
    check_fails_after(FinFrame{{FrameType::fin}, 3}, "payload 3, which is not lent");
    check_fails_after(DenialFrame{{FrameType::revocation}, {}, 0, Denial::region_closed},
                      "not the next reply");
    check_fails_after(RtsFrame{{FrameType::rts, 0, 0, 900}, 0, 0, {800, {}, 1, 0}}, "with 900");
    check_fails_after(MessageFrame{{FrameType::message, frame_flag::uncredited, 0, 5000}, 0, 0},
                      "5000 bytes with no credit");
    check_fails_after(AckFrame{{FrameType::ack}, 1000, 0}, "acknowledged 1000");
    check_fails_after(AckFrame{{FrameType::ack}, 0, UINT64_MAX}, "credit");
    check_fails_after(CountFrame{{FrameType::window_update}, 1}, "not asked for");
    check_fails_after(CountFrame{{FrameType::credit_return}, 1}, "not asked of it");
    check_fails_after(FramePrefix{FrameType::matched}, "not asked about");
    check_fails_after(MessageFrame{{FrameType::message, 0, 0, UINT32_MAX}, 0, 0},
                      "with credit for");
    check_fails_after(MessageFrame{{FrameType::message, 0, 4, 0}, 0, 0}, "4 in a reserved field");
}

} // namespace weft::test
