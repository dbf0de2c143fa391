// The messages of a handshake, and what its proofs prove.
#include "base/error.h"
#include "support/check.h"
#include "wire/session_key.h"

namespace weft {
namespace {

// 0 if they are not refused.
int refusal_of(Bytes arrived, HandshakeCode expected)
{
    try {
        is_complete(arrived, expected);
        return 0;
    } catch (const Error& error) {
        return error.code();
    }
}

Greeting fresh_greeting(HandshakeCode code)
{
    return {.preamble = {.code = code}, .nonce = make_secret(), .host = {}};
}

template <Packed T>
void for_each_flipped_bit(const T& value, const std::function<void(const T&)>& visit)
{
    for (std::size_t bit = 0; bit < 8 * sizeof value; ++bit) {
        const test::Note note{"bit", bit};
        auto bytes = std::bit_cast<std::array<std::byte, sizeof value>>(value);
        bytes[bit / 8] ^= std::byte{1} << bit % 8;
        visit(load<T>(bytes.data()));
    }
}

struct Meeting {
    SessionKey with(const Credential& other) const { return {other, hello, challenge}; }

    Secret secret = make_secret();
    Credential credential = credential_of(secret, "Job");
    Greeting hello = fresh_greeting(HandshakeCode::hello);
    Greeting challenge = fresh_greeting(HandshakeCode::challenge);
    SessionKey session_key = with(credential);
    ResumePoint resume_point{.processed = 1000, .serial = 3};
    Proof proof = session_key.sign(HandshakeCode::proof, resume_point);
};

TEST(a_greeting_is_judged_as_early_as_it_can_be)
{
    Greeting hello = fresh_greeting(HandshakeCode::hello);
    for (std::size_t size = 0; size < sizeof hello; ++size)
        CHECK(!is_complete(bytes_of(hello).first(size), HandshakeCode::hello));
    CHECK(is_complete(bytes_of(hello), HandshakeCode::hello));
    CHECK_EQ(refusal_of(bytes_of('G'), HandshakeCode::hello), EPROTO);

    hello.more.count = MoreAddresses::most + 1;
    CHECK_EQ(refusal_of(bytes_of(hello), HandshakeCode::hello), EPROTO);
    hello.more.count = MoreAddresses::most;
    CHECK(is_complete(bytes_of(hello), HandshakeCode::hello));
    hello.host.ends = 0b100'0000;
    CHECK_EQ(refusal_of(bytes_of(hello), HandshakeCode::hello), EPROTO);
    hello.preamble.version = wire_version + 1;
    CHECK_EQ(refusal_of(bytes_of(hello.preamble), HandshakeCode::hello), EPROTONOSUPPORT);
}

TEST(a_greeting_carries_the_addresses_that_a_name_has_no_room_for)
{
    std::vector<IpAddress> all{IpAddress::loopback(AF_INET)};
    for (unsigned i = 0; i < 50; ++i)
        all.push_back(*IpAddress::parse(i < 7 || i % 2 ? "10.0.0.0" : "fd00::")->plus(i));
    Greeting hello = fresh_greeting(HandshakeCode::hello);
    hello.host = Host::to_advertise(all);
    hello.more = MoreAddresses::beside(hello.host, all);
    CHECK(hello.addresses() == std::vector(all.begin() + 1, all.begin() + 1 + 7 + 24));

    hello.flags = Greeting::sender_is_open;
    CHECK(keys_of(hello, std::nullopt, false).back() == key_of({all[7 + 24], hello.port}));
}

TEST(only_the_server_can_refuse)
{
    for (const auto& [code, error] : {std::pair{HandshakeCode::wrong_endpoint, ECONNREFUSED},
                                      {HandshakeCode::given_up, ECONNREFUSED},
                                      {HandshakeCode::already_connected, EAGAIN},
                                      {HandshakeCode::exhausted, EAGAIN},
                                      {HandshakeCode::not_admitted, EACCES}}) {
        const Preamble refusal{.code = code};
        CHECK_EQ(refusal_of(bytes_of(refusal), HandshakeCode::challenge), error);
        CHECK_EQ(refusal_of(bytes_of(refusal), HandshakeCode::welcome), error);
        CHECK_EQ(refusal_of(bytes_of(refusal), HandshakeCode::hello), EPROTO);
        CHECK_EQ(refusal_of(bytes_of(refusal), HandshakeCode::proof), EPROTO);
    }
}

TEST(a_proof_needs_both_the_secret_and_the_key)
{
    const Meeting meeting;
    CHECK(meeting.with(credential_of(meeting.secret, "Job")).verifies(meeting.proof));
    using namespace std::string_view_literals;
    for (const std::string_view key : {""sv, "job"sv, "Jo"sv, "Job "sv, "Job\0"sv})
        CHECK(!meeting.with(credential_of(meeting.secret, key)).verifies(meeting.proof));
    CHECK(!meeting.with(credential_of({}, "Job")).verifies(meeting.proof));
    for_each_flipped_bit<Secret>(meeting.secret, [&](const Secret& secret) {
        CHECK(!meeting.with(credential_of(secret, "Job")).verifies(meeting.proof));
    });
}

// That covers the nonces, and so a replay on another connection.
TEST(a_proof_holds_for_its_own_two_greetings_alone)
{
    const Meeting meeting;
    for_each_flipped_bit<Greeting>(meeting.hello, [&](const Greeting& hello) {
        CHECK(!SessionKey(meeting.credential, hello, meeting.challenge).verifies(meeting.proof));
    });
    for_each_flipped_bit<Greeting>(meeting.challenge, [&](const Greeting& challenge) {
        CHECK(!SessionKey(meeting.credential, meeting.hello, challenge).verifies(meeting.proof));
    });
    CHECK(
        !SessionKey(meeting.credential, meeting.challenge, meeting.hello).verifies(meeting.proof));
}

TEST(a_proof_cannot_be_reflected_as_the_welcome)
{
    const Meeting meeting;
    Proof reflected = meeting.proof;
    CHECK_EQ(refusal_of(bytes_of(reflected), HandshakeCode::welcome), EPROTO);
    reflected.preamble.code = HandshakeCode::welcome;
    CHECK(!meeting.session_key.verifies(reflected));
    CHECK(meeting.session_key.verifies(
        meeting.session_key.sign(HandshakeCode::welcome, reflected.resume_point)));
}

TEST(no_bit_of_a_proof_or_its_position_can_be_altered)
{
    const Meeting meeting;
    CHECK_EQ(meeting.proof.resume_point.processed, 1000);
    for_each_flipped_bit<Proof>(meeting.proof, [&](const Proof& altered) {
        CHECK(!meeting.session_key.verifies(altered));
    });
}

// The active side sends its proof to whoever has answered at the address.
TEST(only_the_credential_reveals_the_label_in_a_proof)
{
    const Meeting meeting;
    page::Label label{.rank = 4711};
    label.host.assign("node17.example.org");
    const Proof proof = meeting.session_key.sign(HandshakeCode::proof, {}, {}, {}, label);
    CHECK_EQ(meeting.session_key.label_in(proof).rank, 4711);
    CHECK(meeting.session_key.label_in(proof).host.view() == label.host.view());

    const std::string_view sent{reinterpret_cast<const char*>(&proof), sizeof proof};
    CHECK_EQ(sent.find("node17"), sent.npos);
    const SessionKey strangers = meeting.with(credential_of({}, "Job"));
    CHECK(strangers.label_in(proof).host.view() != label.host.view());
    // Or one side's label would give away the other's.
    CHECK(meeting.session_key.sign(HandshakeCode::welcome, {}, {}, {}, label).sealed_label !=
          proof.sealed_label);
}

TEST(resuming_needs_the_first_handshake_and_its_credential)
{
    const Meeting first;
    const Meeting later;
    const Credential resuming = first.session_key.for_resuming();
    const Proof proof = later.with(resuming).sign(HandshakeCode::proof, {});
    CHECK(later.with(first.with(first.credential).for_resuming()).verifies(proof));
    for (const Credential& other :
         {first.credential, first.proof.signature, first.with(later.credential).for_resuming(),
          later.with(first.credential).for_resuming()})
        CHECK(!later.with(other).verifies(proof));
}

} // namespace
} // namespace weft
