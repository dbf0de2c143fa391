#include "check.h"

#include <array>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <vector>

namespace weft::test {
namespace {

struct Skipped {
    std::string reason;
};

thread_local std::vector<std::string> notes;

bool variable_is(const char* variable, std::string_view expected)
{
    const char* value = std::getenv(variable);
    return value != nullptr && value == expected;
}

} // namespace

void fail(std::string_view what, Where where)
{
    std::string report = std::string{where.file} + ":" + std::to_string(where.line) + ": ";
    report += what;
    for (const std::string& note : notes)
        report += "\n    with " + note;
    throw std::runtime_error{report};
}

void skip(std::string_view reason, Where where)
{
    if (variable_is("CI", "true"))
        fail("CI lacks a prerequisite: " + std::string{reason}, where);
    throw Skipped{std::string{reason}};
}

void not_applicable(std::string_view reason)
{
    throw Skipped{"not applicable: " + std::string{reason}};
}

namespace {
const char* part_left_out = nullptr;
}

void not_applicable_in_part(const char* reason)
{
    part_left_out = reason;
}

void report_parts_left_out()
{
    if (part_left_out != nullptr)
        not_applicable(std::string{part_left_out} + "; the rest has passed");
}

void skip_like_child()
{
    throw Skipped{"as was a child process"};
}

void Note::push(std::string_view label, std::string_view value)
{
    notes.push_back(std::string{label}.append(" = ").append(value));
}

Note::~Note()
{
    notes.pop_back();
}

bool soaking()
{
    return std::getenv("WEFT_SOAK_SEED") != nullptr;
}

std::uint64_t soak_seed()
{
    const char* seed = std::getenv("WEFT_SOAK_SEED");
    return seed != nullptr ? std::strtoull(seed, nullptr, 10) : 0;
}

bool in_guest()
{
    return variable_is("WEFT_TEST_GUEST", "1");
}

bool sanitized()
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    return true;
#else
    return false;
#endif
}

int status_of(const std::function<void()>& body)
{
    try {
        body();
        return EXIT_SUCCESS;
    } catch (const Skipped& skipped) {
        std::fprintf(stderr, "skipped: %s\n", skipped.reason.c_str());
        return skipped_status;
    } catch (const std::exception& error) {
        std::fprintf(stderr, "%s\n", error.what());
        return EXIT_FAILURE;
    }
}

namespace detail {

std::string show_number(long long value)
{
    return std::to_string(value);
}

std::string show_number(unsigned long long value)
{
    std::array<char, 48> text{};
    std::snprintf(text.data(), text.size(), value < 10 ? "%llu" : "%llu (%#llx)", value, value);
    return text.data();
}

std::string show_pointer(const volatile void* value)
{
    std::array<char, 24> text{};
    std::snprintf(text.data(), text.size(), "%p", const_cast<const void*>(value));
    return text.data();
}

std::string show_text(std::string_view value)
{
    return std::string{'"'}.append(value) + '"';
}

std::string show_text(const char* value)
{
    return value == nullptr ? "nullptr" : show_text(std::string_view{value});
}

void fail_relation(const char* text, const std::string& a, const std::string& b, Where where)
{
    fail(std::string{"expected "} + text + ", but they are " + a + " and " + b, where);
}

void check_contains(std::string_view text, std::string_view part, Where where)
{
    if (text.find(part) == std::string_view::npos)
        fail("expected " + show_text(part) + " in " + show_text(text), where);
}

} // namespace detail
} // namespace weft::test
