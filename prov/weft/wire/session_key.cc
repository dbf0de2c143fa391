#include "wire/session_key.h"

#include <sodium.h>

#include <bit>

namespace weft {
namespace {

const unsigned char* as_chars(const std::byte* bytes)
{
    return reinterpret_cast<const unsigned char*>(bytes);
}

// The purpose keeps one kind of digest from standing in for another. Only the last part may vary in
// length.
Credential digest(Bytes key, char purpose, std::initializer_list<Bytes> parts)
{
    Credential result;
    crypto_generichash_state state;
    crypto_generichash_init(&state, as_chars(key.data()), key.size(), result.size());
    crypto_generichash_update(&state, as_chars(bytes_of(purpose).data()), sizeof purpose);
    for (const Bytes part : parts)
        crypto_generichash_update(&state, as_chars(part.data()), part.size());
    crypto_generichash_final(&state, reinterpret_cast<unsigned char*>(result.data()),
                             result.size());
    return result;
}

Credential signature_of(const Credential& key, const Proof& proof)
{
    return digest(key, 's',
                  {bytes_of(proof.preamble), bytes_of(proof.resume_point), bytes_of(proof.offer),
                   bytes_of(proof.private_data), proof.sealed_label});
}

using LabelBytes = decltype(Proof::sealed_label);

// Encrypts or decrypts. Each message has a key of its own, so the nonce can be constant.
LabelBytes crypt_label(const Credential& key, HandshakeCode message, LabelBytes bytes)
{
    constexpr std::array<unsigned char, crypto_stream_chacha20_NONCEBYTES> nonce{};
    auto* text = reinterpret_cast<unsigned char*>(bytes.data());
    crypto_stream_chacha20_xor(text, text, bytes.size(), nonce.data(),
                               as_chars(digest(key, 'l', {bytes_of(message)}).data()));
    return bytes;
}

} // namespace

Credential credential_of(const Secret& secret, std::string_view job_key)
{
    return digest(secret, 'c', {std::as_bytes(std::span{job_key})});
}

DatagramToken token_of(const Credential& credential)
{
    return load<DatagramToken>(digest(credential, 'd', {}).data());
}

SessionKey::SessionKey(const Credential& credential, const Greeting& hello,
                       const Greeting& challenge)
    : key_(digest(credential, 'p', {bytes_of(hello), bytes_of(challenge)}))
{}

Proof SessionKey::sign(HandshakeCode message, const ResumePoint& resume_point,
                       const LinkOffer& offer, const PrivateData& private_data,
                       const page::Label& label) const
{
    Proof proof{{.code = message}, resume_point, offer, private_data};
    proof.sealed_label = crypt_label(key_, message, std::bit_cast<LabelBytes>(label));
    proof.signature = signature_of(key_, proof);
    return proof;
}

bool SessionKey::verifies(const Proof& proof) const
{
    const Credential expected = signature_of(key_, proof);
    return crypto_verify_32(as_chars(expected.data()), as_chars(proof.signature.data())) == 0;
}

page::Label SessionKey::label_in(const Proof& proof) const
{
    return std::bit_cast<page::Label>(crypt_label(key_, proof.preamble.code, proof.sealed_label));
}

Credential SessionKey::link_token() const
{
    return digest(key_, 't', {});
}

Credential SessionKey::for_resuming() const
{
    return digest(key_, 'r', {});
}

} // namespace weft
