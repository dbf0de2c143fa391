// Cases that spend their time waiting for a timeout, and the settings that they choose.
#pragma once

#include "support/network.h"
#include "support/usage.h"

namespace weft::test {

// The shortest FI_WEFT_TIMEOUT that keepalive can honour.
inline constexpr double short_timeout = 3;

void poll_for(double seconds);

// For the rest of the case.
void use_timeout(double seconds);
void use_link(LinkKind link);

// Moves to a private host, with weft on TCP alone and free to use every interface.
void enter_tcp_host();

// In a soak these are cases like any other. Otherwise one case runs them all at once, each in a
// process of its own, and names those that fail. Their waits nap, so that all of them fit on a
// core.
bool add_waiting_case(const std::string& name, const std::function<void()>& body);
bool add_waiting_cases(const std::string& name, void (*body)(Role role));
bool add_waiting_cases(const std::string& name, void (*body)(LinkKind link));

// A child whose waits nap if its parent's do.
class Child : public Process {
public:
    explicit Child(const Body& body);
};

} // namespace weft::test

#define WAITING_TEST(name)                                                                         \
    static void name();                                                                            \
    [[maybe_unused]] static const bool name##_added = ::weft::test::add_waiting_case(#name, name); \
    static void name()

// A case for each Role, or for each LinkKind, which is then the only link allowed.
#define WAITING_TESTS(name, parameter)                                                             \
    static void name(parameter);                                                                   \
    [[maybe_unused]] static const bool name##_added =                                              \
        ::weft::test::add_waiting_cases(#name, name);                                              \
    static void name(parameter)
