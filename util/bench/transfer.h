// What a backend hands to its provider or to MPI.
#pragma once

#include "cli/failure.h"

#include <rdma/fabric.h>
#include <sys/uio.h>

#include <array>
#include <span>

namespace weft::bench {

using Tag = std::uint64_t;

// One operation, with its buffers. It and they live in the endpoint's memory.
struct Transfer {
    fi_context2 context{}; // First, so that a completion's context is the transfer.
    std::array<iovec, 2> parts{};
    std::size_t part_count = 0;
    std::size_t length = 0;
    std::size_t completed_length = 0;
    bool pending = false;

    void add_part(std::span<std::byte> bytes)
    {
        parts[part_count++] = {bytes.data(), bytes.size()};
        length += bytes.size();
    }

    [[nodiscard]] std::span<std::byte> part(std::size_t index) const
    {
        return {static_cast<std::byte*>(parts[index].iov_base), parts[index].iov_len};
    }

    void check_length() const
    {
        if (completed_length != length) [[unlikely]]
            throw Failure(Status::corrupt, "a message of " + std::to_string(length) +
                                               " bytes arrived with " +
                                               std::to_string(completed_length));
    }
};

} // namespace weft::bench
