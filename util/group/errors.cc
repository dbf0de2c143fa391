#include "errors.h"

#include "datatypes.h"
#include "text.h"

#include <weft/group/buffers.h>

namespace weft::runtime {

namespace {

Cause cause_of(const fi_weft_error& error)
{
    switch (error.cause) {
    case FI_WEFT_CAUSE_CLOSED:
        return Cause::closed;
    case FI_WEFT_CAUSE_DIED:
        return Cause::died;
    case FI_WEFT_CAUSE_UNREACHABLE:
    case FI_WEFT_CAUSE_PROTOCOL:
        return Cause::network;
    case FI_WEFT_CAUSE_MISMATCH:
        return Cause::mismatch;
    default:
        return Cause::system;
    }
}

std::string describe_call(const fi_weft_call& call)
{
    // A header's size and type are not the caller's.
    const bool is_header = call.datatype == header_datatype;
    const std::string elements = is_header ? "" : " of " + describe_elements(call);
    const auto root = [&](std::string_view preposition) {
        return call.root < 0 ? "" : concat(" ", preposition, " rank ", call.root);
    };
    switch (call.coll) {
    case FI_BARRIER:
        return "a barrier";
    case FI_BROADCAST:
        return concat("a broadcast", root("from"), elements);
    case FI_ALLTOALL:
        return "an all-to-all" + elements;
    case FI_ALLREDUCE:
        return "an allreduce" + elements;
    case FI_REDUCE:
        return concat("a reduce", elements, root("at"));
    case FI_REDUCE_SCATTER:
        return "a reduce-scatter" + elements;
    case FI_SCATTER:
        return concat("a scatter", root("from"), elements);
    case FI_GATHER:
        return concat("a gather", elements, root("at"));
    default:
        return is_header ? "a gather or an allgather" : "an allgather" + elements;
    }
}

Error error_of_rank(const fi_weft_error& error, std::string_view verb, std::string_view reason)
{
    if (error.rank < 0)
        return {cause_of(error), printable(reason)};
    return {cause_of(error), concat("rank ", error.rank, verb, printable(reason)), {error.rank}};
}

} // namespace

Error error_of_collective(const fi_weft_error& error, std::string_view reason)
{
    if (error.call_count == 2) {
        const auto& [one, other] = error.calls;
        std::vector ranks{one.rank, other.rank};
        std::erase(ranks, -1);
        const std::string first = describe_call(one);
        const std::string second = describe_call(other);
        return {Cause::mismatch,
                concat("the ranks disagree: rank ", one.rank, " has started ", first, ", and rank ",
                       other.rank, " ", first == second ? "one with other sizes" : second),
                std::move(ranks)};
    }
    if (error.rank >= 0 && error.cause != FI_WEFT_CAUSE_OTHER &&
        error.cause != FI_WEFT_CAUSE_MISMATCH)
        return error_of_peer(error, reason, error.rank);
    return error_of_rank(error, ": ", reason);
}

Error error_of_peer(const fi_weft_error& error, std::string_view reason, int rank)
{
    if (error.cause == FI_WEFT_CAUSE_CLOSED)
        return error_of_departure(rank);
    return {cause_of(error), concat("rank ", rank, " is lost: ", printable(reason)), {rank}};
}

Error error_of_join(const fi_weft_error& error)
{
    return error_of_rank(error, " cannot join: ", error.reason);
}

Error error_of_departure(int rank)
{
    return {Cause::closed, concat("rank ", rank, " has closed the group"), {rank}};
}

Error error_at(int rank)
{
    try {
        throw;
    } catch (const std::exception& error) {
        return {Cause::system, concat("rank ", rank, " has failed: ", error.what()), {rank}};
    } catch (...) {
        return {Cause::system, concat("rank ", rank, " has failed with an exception"), {rank}};
    }
}

std::string encode_error(const Error& error, std::size_t rank_limit)
{
    const auto ranks = error.ranks().first(std::min(error.ranks().size(), rank_limit));
    const std::string_view text = std::string_view{error.what()}.substr(0, longest_error_text);
    return detail::serialize(std::array{detail::serialize(static_cast<std::uint8_t>(error.cause())),
                                        detail::serialize(ranks), std::string{text}});
}

Error decode_error(std::string_view bytes, int size)
{
    const auto [number, list, text] = detail::deserialize<std::array<std::string, 3>>(bytes);
    const auto cause = static_cast<Cause>(detail::deserialize<std::uint8_t>(number));
    auto ranks = detail::deserialize<std::vector<int>>(list);
    std::erase_if(ranks, [&](int rank) { return rank < 0 || rank >= size; });
    return {std::min(cause, Cause::system), printable(text), std::move(ranks)};
}

} // namespace weft::runtime
