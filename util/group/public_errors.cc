// Error, and those that the public templates raise.
#include "text.h"

#include <weft/group/buffers.h>

namespace weft {
inline namespace v1 {

using runtime::concat;

namespace {

[[noreturn]] void throw_in_context(const std::string& context, const std::vector<int>& ranks)
{
    try {
        throw;
    } catch (const std::bad_alloc&) {
        throw;
    } catch (const Error& error) {
        throw Error(error.cause(), context + error.what(), ranks);
    } catch (const std::exception& error) {
        std::throw_with_nested(
            Error(Cause::bad_data, context + runtime::printable(error.what()), ranks));
    }
}

} // namespace

Error::Error(Cause cause, const std::string& text, std::vector<int> ranks)
    : std::runtime_error{text}, cause_{cause}
{
    std::ranges::sort(ranks);
    ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
    ranks_ = std::make_shared<std::vector<int>>(std::move(ranks));
}

void detail::refuse_count(std::size_t given, std::size_t wanted, const char* unit)
{
    throw Error(Cause::mismatch, concat(given, " ", unit, " came for a place that takes ", wanted));
}

void detail::refuse_message(const char* verb)
{
    throw Error(Cause::bad_data, concat("Protobuf cannot ", verb, " the message"));
}

void detail::refuse_share(int rank, std::size_t count, std::size_t own_count)
{
    throw Error(Cause::mismatch,
                concat("rank ", rank, " reduces ", count, " elements, and this rank ", own_count),
                {rank});
}

void detail::blame_bytes_of(int rank)
{
    throw_in_context(concat("cannot unpack what rank ", rank, " has sent: "), {rank});
}

void detail::blame_callback(const char* kind)
{
    throw_in_context(concat("the ", kind, " has thrown an exception: "), {});
}

} // namespace v1
} // namespace weft
