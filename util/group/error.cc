// Error, and those that the public templates raise.
#include "text.h"

#include <weft/group/buffers.h>

namespace weft::inline v1 {

using runtime::concat;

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
    const std::string context = concat("cannot unpack what rank ", rank, " has sent: ");
    try {
        throw;
    } catch (const std::bad_alloc&) {
        throw;
    } catch (const Error& error) {
        throw Error(error.cause(), context + error.what(), {rank});
    } catch (const std::exception& error) {
        std::throw_with_nested(
            Error(Cause::bad_data, context + runtime::printable(error.what()), {rank}));
    }
}

} // namespace weft::inline v1
