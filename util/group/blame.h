// Turns the fabric's errors into those that name a rank and a cause.
#pragma once

#include <weft/group/error.h>

#include <cstdint>
#include <string_view>

namespace weft::runtime {

// Each takes a positive FI_E* value, and the fabric's text.
Error error_of_collective(int code, std::string_view text);
Error error_of_transfer(int code, std::string_view text, int rank);

Error error_of_departure(int rank);
// Of the exception that is being handled, as other ranks are to see it.
Error error_at(int rank);

// An error on its way to other ranks, but for its cause. `size` is that of the group.
inline constexpr std::size_t longest_refusal_text = 4000;
std::string encode_refusal(const Error& error);
Error decode_refusal(std::string_view bytes, std::uint64_t cause, int size);

// Whether the group is of no more use to anybody.
inline bool is_fatal(const Error& error)
{
    return error.cause() == Cause::died || error.cause() == Cause::network ||
           error.cause() == Cause::system;
}

} // namespace weft::runtime
