// What precedes the payload in each datagram of an FI_EP_DGRAM endpoint.
#pragma once

#include "wire/frame.h"
#include "wire/session_key.h"

namespace weft {

// With its header, it fits UDP over either IP.
inline constexpr std::size_t max_datagram_size = 63_KiB;

struct DatagramHeader {
    Preamble preamble;
    DatagramToken token{};       // of the receiver
    DatagramToken reply_token{}; // of the sender, whose name the receiver may not have
    PeerKey sender{};
    PeerKey sender_address{}; // if it is open: the key of the host and port that it goes by
    MessageFrame message{};
};
static_assert(sizeof(DatagramHeader) == 64 && Packed<DatagramHeader>);

} // namespace weft
