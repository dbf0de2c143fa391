#include "blame.h"

#include "text.h"

#include <rdma/fi_errno.h>
#include <weft/group/buffers.h>

#include <charconv>

namespace weft::runtime {

namespace {

Cause cause_of(int code)
{
    switch (code) {
    case FI_ESHUTDOWN:
        return Cause::closed;
    case FI_ECONNRESET:
        return Cause::died;
    case FI_EHOSTUNREACH:
    case FI_ETIMEDOUT:
    case FI_EIO:
        return Cause::network;
    default:
        return Cause::system;
    }
}

} // namespace

// weft_collectives(7) promises to name each as "member N".
Error error_of_collective(int code, std::string_view text)
{
    constexpr std::string_view word = "member";
    std::string reworded;
    std::vector<int> ranks;
    for (std::size_t at = 0; (at = text.find(word)) != std::string_view::npos;) {
        reworded += concat(text.substr(0, at), "rank");
        text.remove_prefix(at + word.size());
        int rank = 0;
        if (text.starts_with(' ') &&
            std::from_chars(text.data() + 1, text.data() + text.size(), rank).ec == std::errc{})
            ranks.push_back(rank);
    }
    reworded += text;
    // These start by exchanging intents, which would mean nothing to a user.
    for (const auto& [inner, outer] : {std::pair<std::string_view, const char*>{
                                           "allgather of 40 FI_UINT8", "a broadcast or a gather"},
                                       {"alltoall of 40 FI_UINT8", "an all-to-all"}}) {
        if (const std::size_t at = reworded.find(inner); at != std::string::npos)
            reworded = concat(reworded.substr(0, at), outer, reworded.substr(at + inner.size()));
    }
    return {code == FI_EINVAL ? Cause::mismatch : cause_of(code), printable(reworded),
            std::move(ranks)};
}

Error error_of_transfer(int code, std::string_view text, int rank)
{
    if (code == FI_ESHUTDOWN)
        return error_of_departure(rank);
    return {cause_of(code), concat("rank ", rank, " is lost: ", printable(text)), {rank}};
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

std::string encode_refusal(const Error& error)
{
    const std::string_view text = std::string_view{error.what()}.substr(0, longest_refusal_text);
    return detail::serialize(std::array{detail::serialize(error.ranks()), std::string{text}});
}

Error decode_refusal(std::string_view bytes, std::uint64_t cause, int size)
{
    const auto [list, text] = detail::deserialize<std::array<std::string, 2>>(bytes);
    auto ranks = detail::deserialize<std::vector<int>>(list);
    std::erase_if(ranks, [&](int rank) { return rank < 0 || rank >= size; });
    return {static_cast<Cause>(std::min(cause, static_cast<std::uint64_t>(Cause::system))),
            printable(text), std::move(ranks)};
}

} // namespace weft::runtime
