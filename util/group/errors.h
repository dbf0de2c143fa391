// Turns the provider's errors into weft::Error, and carries those between ranks.
#pragma once

#include "constants.h"

#include <rdma/fi_ext_weft.h>
#include <weft/group/error.h>

#include <string_view>

namespace weft::runtime {

// All ranks have started the same collective with the same root, and differ in something else.
struct ArgumentMismatch : Error {
    explicit ArgumentMismatch(const Error& error) : Error{error} {}
};

// `reason` is a copy of the provider's, which lasts only until the next error is read.
Error error_of_collective(const fi_weft_error& error, std::string_view reason);
Error error_of_peer(const fi_weft_error& error, std::string_view reason, int rank);
Error error_of_join(const fi_weft_error& error);

Error error_of_departure(int rank);
// The exception that is being handled, as other ranks are to see it.
Error error_at(int rank);

// The one form in which an error travels. Decoding throws for bytes that are not of this form, and
// drops ranks that a group of `size` lacks.
inline constexpr std::size_t longest_error_text = 4000;
std::string encode_error(const Error& error, std::size_t rank_limit = most_ranks);
Error decode_error(std::string_view bytes, int size = most_ranks);

// Whether the group is of no more use to anybody.
inline bool is_fatal(const Error& error)
{
    return error.cause() == Cause::died || error.cause() == Cause::network ||
           error.cause() == Cause::system;
}

} // namespace weft::runtime
