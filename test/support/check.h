// Test cases whose checks throw, run and reported by cmocka.
//
// cmocka's own assertions longjmp over destructors, so cases never call them. Each case runs in a
// process of its own, under a time limit: it may change the environment, crash or hang without
// touching the next one. The library supplies main():
//
//     test/some_test [PART...]         runs the cases whose names contain any PART, or all
//     test/some_test --list [PART...]  lists them
//     test/some_test --alone NAME      runs one with no fork and no limit, as under a debugger
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace weft::test {

// As a default argument this is the caller's line. clang 14 has no std::source_location.
struct Where {
    Where(const char* file = __builtin_FILE(), int line = __builtin_LINE()) : file{file}, line{line}
    {}

    const char* file;
    int line;
};

[[noreturn]] void fail(std::string_view what, Where where = {});

// Ends a case for which this host lacks something. With CI=true, nothing may be missing, so it
// fails.
[[noreturn]] void skip(std::string_view reason, Where where = {});

// Ends a case that means nothing on this link or in this build, whatever the host has.
[[noreturn]] void not_applicable(std::string_view reason);

// For one part of a case. The rest runs, and if it succeeds the case counts as not applicable.
void not_applicable_in_part(const char* reason);
void report_parts_left_out(); // The runner calls it after the case.

// Ends a case whose child process has ended in one of those ways, and has said why.
[[noreturn]] void skip_like_child();

// Adds "label = value" to the report of any check that fails on this thread while it lives.
class Note {
public:
    template <class T>
    Note(std::string_view label, const T& value);
    Note(const Note&) = delete;
    Note& operator=(const Note&) = delete;
    ~Note();

private:
    static void push(std::string_view label, std::string_view value);
};

// "make soak" sets WEFT_SOAK_SEED. Cases then repeat far more often, and add that number to their
// seeds. Otherwise it is 0, so that every run is the same.
bool soaking();
std::uint64_t soak_seed();

bool sanitized(); // Built with ASan or TSan.
bool in_guest();  // Under test/verbs/guest.sh: perhaps emulated, and free to break its links.

// The limit is multiplied by 4 in a sanitized build or the guest, and by 10 in a soak.
inline constexpr int default_limit_seconds = 60;

// Returns true, so that it can initialise a static.
bool add_case(std::string name, std::function<void()> body,
              int limit_seconds = default_limit_seconds);

// Work that every case's process inherits. It is left out under --alone, and must start no thread.
bool before_cases(void (*prepare)());

// Starts this case again under --alone, unless it has the variable already: for what a library
// reads only once.
void restart_with(const char* variable, const char* value);

// Runs a body as a whole process would: reports what it throws, and returns the exit status.
inline constexpr int skipped_status = 77;
int status_of(const std::function<void()>& body);

namespace detail {

std::string show_number(long long value);
std::string show_number(unsigned long long value);
std::string show_pointer(const volatile void* value);
std::string show_text(std::string_view value);
std::string show_text(const char* value);

template <class T>
std::string show(const T& value)
{
    if constexpr (std::is_null_pointer_v<T>)
        return "nullptr";
    else if constexpr (std::is_convertible_v<const T&, std::string_view>)
        return show_text(value);
    else if constexpr (std::is_pointer_v<T>)
        return show_pointer(value);
    else if constexpr (std::is_floating_point_v<T>)
        return std::to_string(value);
    else if constexpr (std::is_unsigned_v<T>)
        return show_number(static_cast<unsigned long long>(value));
    else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>)
        return show_number(static_cast<long long>(value));
    else
        return "(unprintable)";
}

// Integers compare by value whatever their signs, so that CHECK_EQ(size, 3) needs no cast.
template <class A, class B>
bool equal(const A& a, const B& b)
{
    if constexpr (std::integral<A> && std::integral<B>)
        return std::cmp_equal(+a, +b);
    else
        return a == b;
}

template <class A, class B>
bool less(const A& a, const B& b)
{
    if constexpr (std::integral<A> && std::integral<B>)
        return std::cmp_less(+a, +b);
    else
        return a < b;
}

enum class Relation { eq, ne, lt, le };

[[noreturn]] void fail_relation(const char* text, const std::string& a, const std::string& b,
                                Where where);

template <Relation relation, class A, class B>
void check(const A& a, const B& b, const char* text, Where where = {})
{
    bool holds = false;
    if constexpr (relation == Relation::eq || relation == Relation::ne)
        holds = equal(a, b) == (relation == Relation::eq);
    else
        holds = relation == Relation::lt ? less(a, b) : !less(b, a);
    if (!holds)
        fail_relation(text, show(a), show(b), where);
}

void check_contains(std::string_view text, std::string_view part, Where where = {});

} // namespace detail

template <class T>
Note::Note(std::string_view label, const T& value)
{
    push(label, detail::show(value));
}

} // namespace weft::test

#define TEST(name) TEST_WITHIN(name, ::weft::test::default_limit_seconds)
#define TEST_WITHIN(name, seconds)                                                                 \
    static void name();                                                                            \
    [[maybe_unused]] static const bool name##_added =                                              \
        ::weft::test::add_case(#name, name, seconds);                                              \
    static void name()

#define CHECK(...) ((__VA_ARGS__) ? void() : ::weft::test::fail("expected " #__VA_ARGS__))
#define CHECK_EQ(a, ...) WEFT_CHECK(eq, a, (__VA_ARGS__), #a " == " #__VA_ARGS__)
#define CHECK_NE(a, ...) WEFT_CHECK(ne, a, (__VA_ARGS__), #a " != " #__VA_ARGS__)
#define CHECK_LT(a, b) WEFT_CHECK(lt, a, b, #a " < " #b)
#define CHECK_LE(a, b) WEFT_CHECK(le, a, b, #a " <= " #b)
#define CHECK_GT(a, b) WEFT_CHECK(lt, b, a, #b " < " #a)
#define CHECK_GE(a, b) WEFT_CHECK(le, b, a, #b " <= " #a)
#define CHECK_CONTAINS(text, part) ::weft::test::detail::check_contains(text, part)

#define WEFT_CHECK(relation, a, b, text)                                                           \
    ::weft::test::detail::check<::weft::test::detail::Relation::relation>(a, b, text)
