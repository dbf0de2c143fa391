// What either side of a handshake is sent: a greeting and then a proof, in pieces of any size.
#include "base/error.h"
#include "fuzz/target.h"
#include "wire/session_key.h"

namespace weft::fuzz {
namespace {

// Bits of the first byte of an input. The second gives the size of the pieces.
constexpr std::uint8_t is_client = 1;
constexpr std::uint8_t is_local = 2;
constexpr std::uint8_t has_origin = 4;

// The one handshake that the input's writer has overheard, without knowing its credential.
struct Overheard {
    static Greeting greeting(HandshakeCode code, std::uint8_t number)
    {
        const std::array addresses{IpAddress::loopback(AF_INET), *IpAddress::parse("fd00::1"),
                                   *IpAddress::parse("fe80::1"), *IpAddress::parse("fd01::1"),
                                   *IpAddress::parse("10.0.0.1")};
        return {.preamble = {.code = code},
                .sender = PeerKey{number},
                .nonce = {std::byte{number}},
                .port = 4000,
                .flags = Greeting::sender_is_open,
                .host = Host::of(addresses),
                .more = MoreAddresses::beside(Host::of(addresses), addresses)};
    }

    Credential credential = credential_of({}, "key");
    Greeting hello = greeting(HandshakeCode::hello, 1);
    Greeting challenge = greeting(HandshakeCode::challenge, 2);
    Proof proof = SessionKey{credential, hello, challenge}.sign(HandshakeCode::proof, {100, 1});
    Proof welcome = SessionKey{credential, hello, challenge}.sign(HandshakeCode::welcome, {200, 1});
};

// The error, 0 for a whole message, or nothing if more is needed.
std::optional<int> judge(Bytes arrived, HandshakeCode expected)
{
    try {
        const ByteVector alone(arrived.begin(), arrived.end());
        return is_complete(alone, expected) ? std::optional{0} : std::nullopt;
    } catch (const Error& error) {
        const bool is_answer =
            expected == HandshakeCode::challenge || expected == HandshakeCode::welcome;
        const int code = error.code();
        const bool is_refusal = code == ECONNREFUSED || code == EAGAIN || code == EACCES ||
                                code == ENOLINK || code == ETIME;
        CHECK(code == EPROTO || code == EPROTONOSUPPORT || (is_answer && is_refusal));
        return code;
    }
}

// However it is cut, a message gets the judgement that it would get whole.
template <class Message>
std::optional<Message> read(Input& input, HandshakeCode expected, std::size_t piece_size)
{
    CHECK_EQ(size_of(expected), sizeof(Message));
    const ByteVector bytes = input.take_up_to(sizeof(Message));
    const std::optional<int> whole = judge(bytes, expected);
    CHECK(bytes.size() == sizeof(Message) ? whole.has_value() : whole != 0);
    for (std::size_t size = 0; size < bytes.size(); size += piece_size) {
        if (const std::optional<int> early = judge(Bytes{bytes}.first(size), expected))
            CHECK(early != 0 && early == whole);
    }
    if (whole != 0)
        return std::nullopt;
    const auto message = load<Message>(bytes.data());
    CHECK(message.preamble.code == expected && message.preamble.version == wire_version);
    return message;
}

void check_keys(const Greeting& greeting, std::uint8_t bits)
{
    const auto origin = bits & has_origin ? IpAddress::parse("10.0.0.9") : std::nullopt;
    const std::vector<PeerKey> keys = keys_of(greeting, origin, bits & is_local);
    CHECK(keys.at(0) == greeting.sender);
    CHECK(keys.size() == 1 || (greeting.flags & Greeting::sender_is_open));
    // Another host cannot pass for this one.
    const PeerKey loopback = key_of({IpAddress::loopback(AF_INET), greeting.port});
    CHECK((bits & is_local) || std::find(keys.begin() + 1, keys.end(), loopback) == keys.end());
    const std::vector<IpAddress> listed = greeting.addresses();
    CHECK_LE(listed.size(), Host::words + MoreAddresses::most);
    CHECK(std::ranges::all_of(listed, [](const IpAddress& ip) { return ip.scope() == 0; }));
    const Name name{.host = greeting.host, .port = greeting.port};
    CHECK_CONTAINS(name.text(greeting.sender), hex(greeting.sender));
}

} // namespace

std::vector<ByteVector> seeds()
{
    const Overheard old;
    const std::uint8_t piece = 7;
    std::vector<ByteVector> inputs{
        join(is_local, piece, old.hello, old.proof),
        join(has_origin, piece, old.hello, old.welcome),
        join(is_client, piece, old.challenge, old.welcome),
        join(is_client, piece, old.challenge, Preamble{.code = HandshakeCode::not_admitted})};
    // Well past the last, so that a new refusal is tried in every run.
    for (std::uint8_t code = 0; code < 32; ++code)
        inputs.push_back(join(is_client, piece, Preamble{.code = HandshakeCode{code}}));
    return inputs;
}

void try_input(Input input)
{
    static const Overheard old;
    const auto bits = input.take<std::uint8_t>();
    const std::size_t piece_size = 1 + input.take<std::uint8_t>();
    const bool connects = bits & is_client;

    const auto greeting = read<Greeting>(
        input, connects ? HandshakeCode::challenge : HandshakeCode::hello, piece_size);
    if (!greeting)
        return;
    check_keys(*greeting, bits);
    const auto proof =
        read<Proof>(input, connects ? HandshakeCode::welcome : HandshakeCode::proof, piece_size);
    if (!proof)
        return;

    // This side repeats its old nonce, so an exact replay passes. Nothing else may.
    const SessionKey session_key{old.credential, connects ? old.hello : *greeting,
                                 connects ? *greeting : old.challenge};
    const ByteVector replay =
        connects ? join(old.challenge, old.welcome) : join(old.hello, old.proof);
    CHECK_EQ(session_key.verifies(*proof), join(*greeting, *proof) == replay);
    CHECK(session_key.label_in(*proof).host.view().size() <= sizeof(page::Label::host));
    CHECK(session_key.verifies(session_key.sign(proof->preamble.code, proof->resume_point)));
}

} // namespace weft::fuzz
