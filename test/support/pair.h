// Two connected endpoints: in one process, or in two.
#pragma once

#include "links.h"
#include "process.h"

namespace weft::test {

// The addresses of a and b, and of a third endpoint, in every vector.
inline constexpr fi_addr_t A = 0;
inline constexpr fi_addr_t B = 1;
inline constexpr fi_addr_t C = 2;

// Whether a message finds its receive posted, or waits for it.
enum class Arrival { expected, unexpected };

// Runs the body for both arrivals, alone or with a size for each protocol.
void for_each_arrival(const std::function<void(Arrival arrival)>& body);
void for_each_path(const std::function<void(Arrival arrival, std::size_t size)>& body);

// Makes the two calls in the order that gives this arrival.
void arrange(Arrival arrival, const Endpoint& receiver, const std::function<void()>& send,
             const std::function<void()>& receive, Where where = {});

// Sends, and waits until the receiver has queued the message as unexpected.
Op& send_ahead(Endpoint& sender, const Endpoint& receiver, fi_addr_t to, std::size_t size,
               const Envelope& envelope = {}, Where where = {});

struct Transfer {
    Op& send;
    Op& receive;
};

struct Pair {
    explicit Pair(const Options& options = {});

    // From a to b.
    Op& send_ahead(std::size_t size, const Envelope& envelope = {}, Where where = {});
    Transfer start(Arrival arrival, std::size_t size, std::size_t capacity,
                   const Envelope& sent = {}, const Envelope& wanted = {}, Where where = {});

    // A checked message each way, with a tag of its own.
    void check_round_trip(Where where = {});

    // Introduces a third endpoint, as C.
    void admit(Endpoint& c);

    Endpoint a;
    Endpoint b;
};

// On verbs an endpoint opens its devices at first contact. This makes one, from a peer that then
// leaves, so that what is measured later is the cost of peers alone.
void open_devices_of(Endpoint& endpoint);

// Both ends of a channel call these. They swap names and return the other's address; connect also
// passes a checked message each way.
fi_addr_t meet(const Endpoint& endpoint, const Channel& other);
fi_addr_t connect(Endpoint& endpoint, const Channel& other);

} // namespace weft::test

// A case for each link whose body is a member of a Pair, opened with the given Options.
#define TEST_PAIR(name, ...)                                                                       \
    namespace {                                                                                    \
    struct name##_case : ::weft::test::Pair {                                                      \
        using Pair::Pair;                                                                          \
        void run();                                                                                \
    };                                                                                             \
    }                                                                                              \
    TEST_ON_EACH_LINK(name)                                                                        \
    {                                                                                              \
        name##_case{::weft::test::Options{__VA_ARGS__}}.run();                                     \
    }                                                                                              \
    void name##_case::run()
