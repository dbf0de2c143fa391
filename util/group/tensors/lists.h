// The messages of a negotiation, as lists.fbs describes them.
#pragma once

#include <weft/group/tensors.h>

namespace weft::runtime {

enum class Collective : std::uint8_t { allreduce, allgather, broadcast };

// All that ranks must agree on about a tensor.
struct Description {
    bool operator==(const Description&) const = default;

    // Empty if a dimension is negative, or if they are more than 2^61.
    std::optional<std::size_t> bytes() const;
    // What one rank's part of an allgather counts for against max_bytes. Empty rows count too.
    std::size_t size_with_rows(std::int64_t rows) const;

    Collective collective{};
    DataType type{};
    Op op{};
    int root = 0;
    int device = cpu_device;
    Indices shape{};
};

Error error_about(std::string_view name, Cause cause, const std::string& text,
                  std::vector<int> ranks = {});

struct RequestList {
    struct Request {
        std::string name;
        Description description;
        std::chrono::milliseconds waited{};
    };

    std::vector<Request> requests{};
    bool shutdown = false;
};

struct ResponseList {
    struct Response {
        std::string name;
        std::optional<Error> failure{};
        std::vector<std::int64_t> rows{};
    };

    std::vector<std::string> forgotten{};
    std::vector<Response> responses{};
    std::optional<Error> shutdown{};
};

std::string encode(const RequestList& list);
std::string encode(const ResponseList& list);

// These verify the bytes, and throw an error that blames their sender.
RequestList decode_requests(std::string_view bytes, int sender);
ResponseList decode_responses(std::string_view bytes);

} // namespace weft::runtime
