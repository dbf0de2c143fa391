// What the engine is asked to do, and its records of what is under way.
//
// Every `flags` here holds libfabric's own bits: FI_MSG, FI_TAGGED or FI_COLLECTIVE; FI_COMPLETION
// if success is to be reported; and whatever else the operation was given.
#pragma once

#include <rdma/fabric.h>

#include <memory>

#include "base/list.h"
#include "engine/msg/keyed_queues.h"
#include "mem/cursor.h"
#include "wire/frame.h"

namespace weft {

struct Fetch;
struct Peer;
class Layout;
class Receiver;
class CounterValue;

inline constexpr std::uint64_t message_kinds = FI_MSG | FI_TAGGED;

// Flags of weft's own, which libfabric leaves to providers.
namespace op_flag {
inline constexpr std::uint64_t has_descriptor = 1ULL << 55; // for its buffer
// A group's last messages can cross a goodbye, and the ends' counts would then differ.
inline constexpr std::uint64_t uncounted = 1ULL << 61;
inline constexpr std::uint64_t has_counter = 1ULL << 62; // The endpoint's counter counts it.
inline constexpr std::uint64_t wrapped = 1ULL << 63;     // Its context is a ContextWrapper.
// Those whose end takes more than an entry.
inline constexpr std::uint64_t slow_report = has_counter | wrapped | FI_COLLECTIVE;
} // namespace op_flag

inline bool has_descriptor(std::uint64_t flags)
{
    return flags & op_flag::has_descriptor;
}

// Takes the place of the context in an operation that has a counter or a generic datatype of its
// own, so that other operations need no room for those. Reporting the operation destroys it.
struct ContextWrapper {
    GenericDatatype& keep(std::unique_ptr<GenericDatatype> generic)
    {
        return *(*std::find(generics.begin(), generics.end(), nullptr) = std::move(generic));
    }
    // Returns the first failure.
    std::optional<Error> flush() const
    {
        std::optional<Error> first;
        for (const std::unique_ptr<GenericDatatype>& generic : generics) {
            if (auto failure = generic ? generic->flush() : std::nullopt; !first)
                first = std::move(failure);
        }
        return first;
    }

    void* context;
    // Each may be null.
    std::shared_ptr<CounterValue> counter;
    std::array<std::unique_ptr<GenericDatatype>, 3> generics{}; // An atomic has three buffers.
    void* buffer = nullptr; // for the entry of a receive on a device
    std::shared_ptr<const Layout> remote_layout{};
};

// Null if there is none.
inline ContextWrapper* wrapper_of(void* context, std::uint64_t flags)
{
    return static_cast<ContextWrapper*>(flags & op_flag::wrapped ? context : nullptr);
}

inline void* context_of(void* context, std::uint64_t flags)
{
    return flags & op_flag::wrapped ? static_cast<ContextWrapper*>(context)->context : context;
}

struct SendRequest {
    BufferView payload;
    std::uint64_t tag;
    std::uint64_t data;
    std::uint64_t flags;
    void* context;
};

// Which messages a receive will take.
struct Pattern {
    std::uint64_t tag;
    std::uint64_t ignore;
    const Peer* source; // null for any
};

struct ReceiveRequest {
    BufferView buffer;
    Pattern pattern;
    std::uint64_t flags;
    void* context;
};

// Counts one sender's messages, of those that take no short path.
using MessageNumber = std::uint64_t;

// All that is known of a message but its payload.
struct Envelope {
    Peer* source;
    std::uint64_t tag;
    std::uint64_t data;
    std::uint64_t size;
    std::uint64_t flags;
    const Peer* origin; // of the source
    MessageNumber number = 0;
};

inline bool matches(const Pattern& pattern, const Envelope& envelope)
{
    return ((pattern.tag ^ envelope.tag) & ~pattern.ignore) == 0 &&
           (!pattern.source || pattern.source == envelope.origin);
}

// A send that has been accepted and has not completed. It is in one of its peer's lists.
struct Send : ListHook<> {
    Send(Peer& to, const SendRequest& request)
        : peer(to), context(request.context), flags(request.flags), payload(request.payload)
    {}

    Peer& peer;
    void* context;
    std::uint64_t flags;
    StreamPosition end = 0;   // of its last frame, once that is written
    bool copies_late = false; // LinkTraits::late_copy_max explains it.
    Buffer payload;
    std::unique_ptr<std::byte[]> injected; // a copy of a small payload that is lent
};

struct ReceiveKind;
struct Unhashed;

// Its members beyond the request are set by whoever comes to need them.
struct Receive : ListHook<>, ListHook<Unhashed>, KeyHook {
    explicit Receive(const ReceiveRequest& request)
        : pattern(request.pattern), flags(request.flags), context(request.context),
          buffer(request.buffer)
    {}

    // Flags of weft's own. A multi-receive buffer hands out one slice for each message.
    static constexpr std::uint64_t is_slice = 1ULL << 60;
    static constexpr std::uint64_t is_retired = 1ULL << 61; // will hand out no more

    Pattern pattern;
    std::uint64_t flags;
    void* context;
    std::uint64_t sequence; // in the matcher
    ReceiveKind* kind;      // in the matcher; null until it is indexed
    Buffer buffer;
    Receive* whole; // of a slice
    struct {
        std::size_t least_room;
        std::size_t open_slices;
        int withdrawn_with; // the error to report after its last slice, or 0
        bool is_partly_filled;
    } multi; // of a multi-receive buffer
};

struct IndexEntry;

// A message that arrived before its receive.
struct Message : ListHook<> {
    enum class Payload : std::uint8_t {
        held,
        arriving,
        at_sender, // Only its RTS has come, with any head.
        lost,      // with the sender, which has closed or died
    };

    Message(Receiver& at, const Envelope& arrived, Payload state)
        : holder(at), envelope(arrived), payload(state)
    {}

    std::byte* storage() { return large ? large.get() : small.data(); }

    Receiver& holder;
    Envelope envelope;
    Payload payload;
    bool is_uncredited = false;    // It is an inject whose payload counts toward the backlog.
    std::size_t stored = 0;        // what its storage has room for: all of it, or the head
    std::size_t charge = 0;        // to the budget
    std::uint64_t sequence = 0;    // in the matcher
    IndexEntry* indexed = nullptr; // in the matcher
    Receive* taker = nullptr;      // has matched it while it is arriving
    std::unique_ptr<std::byte[]> large;
    union {
        std::array<std::byte, 32> small;
        LoanTicket loan; // until its payload is fetched
    };
};

// A message that has been matched, and whose entry has to wait.
struct HeldCompletion {
    Receive* receive; // null while its own payload is on its way
    Envelope envelope;
};

// Payload on its way in, to a receive or else to an unexpected message.
struct IncomingPayload : ListHook<> {
    IncomingPayload(const Envelope& announced, Receive& into)
        : envelope(announced), receive(&into), destination(into.buffer.view())
    {
        destination.limit_to(envelope.size);
    }
    explicit IncomingPayload(Message& into)
        : envelope(into.envelope), message(&into), storage{into.storage(), into.stored},
          destination({{&storage, 1}, into.stored}), awaited(into.stored)
    {}

    // Null while it is for a message that has not been matched.
    Receive*& taker() { return message ? message->taker : receive; }

    Envelope envelope;
    Receive* receive = nullptr;
    Message* message = nullptr;
    iovec storage{};
    Cursor destination;
    std::uint64_t awaited = envelope.size; // of the body of its frame
    Fetch* fetch = nullptr;                // that brings it instead
};

} // namespace weft
