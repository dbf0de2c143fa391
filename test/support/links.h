// Runs a case once on each link, and proves from the counters that the link carried it.
#pragma once

#include "endpoint.h"

namespace weft::test {

struct Link {
    LinkKind kind;
    std::size_t eager_max;
};

// Those that every host has.
inline constexpr auto links = std::to_array<Link>({
    {LinkKind::shm, 64 * KiB},
    {LinkKind::tcp, 256 * KiB},
});

inline constexpr Link verbs_link{LinkKind::verbs, 256 * KiB};
inline constexpr Link unix_link{LinkKind::unix_socket, 64 * KiB};

// Adds "shm/name", "tcp/name" and, where there is an adapter, "verbs/name". Each fails unless its
// link, and no other, carried messages. With WEFT_TEST_LINK=unix it adds "unix/name" instead.
bool add_on_each_link(const char* name, void (*body)(), int limit_seconds = default_limit_seconds);

const Link& current_link();

// A payload for each way of travelling on the current link.
inline constexpr std::size_t inject_sized = 100;
inline constexpr std::size_t eager_sized = 20'001;
std::size_t rendezvous_sized();

// Runs the body with each of those three sizes, noting it for failures.
void for_each_protocol(const std::function<void(std::size_t size)>& body);

} // namespace weft::test

#define TEST_ON_EACH_LINK(name) TEST_ON_EACH_LINK_WITHIN(name, ::weft::test::default_limit_seconds)
#define TEST_ON_EACH_LINK_WITHIN(name, seconds)                                                    \
    static void name();                                                                            \
    [[maybe_unused]] static const bool name##_added =                                              \
        ::weft::test::add_on_each_link(#name, name, seconds);                                      \
    static void name()
