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

bool is_switched_on(const char* variable)
{
    const char* value = std::getenv(variable);
    return value != nullptr && std::string_view{value} == "1";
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

void skip(std::string_view reason)
{
    throw Skipped{std::string{reason}};
}

void Note::push(std::string_view label, std::string_view value)
{
    notes.push_back(std::string{label}.append(" = ").append(value));
}

Note::~Note()
{
    notes.pop_back();
}

bool full_run()
{
    return is_switched_on("WEFT_TEST_FULL");
}

bool in_guest()
{
    return is_switched_on("WEFT_TEST_GUEST");
}

bool sanitized()
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    return true;
#else
    // A sanitized program may be linked from the objects of a plain build.
    const char* value = std::getenv("WEFT_SANITIZER");
    return value != nullptr && std::string_view{value} != "no";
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
