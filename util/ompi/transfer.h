// One of MPI's one-sided calls, as one or more of weft's RMA operations or atomics.
#pragma once

#include <array>
#include <vector>

#include "buffer.h"
#include "request.h"

namespace weft::ompi {

// What a flush waits for.
struct Outstanding {
    Count transfers;
    std::atomic<int> error = MPI_SUCCESS; // of one that has failed since the last flush
};

// A region of one rank.
struct Remote {
    fi_addr_t address;
    std::uint64_t key;
    Outstanding* of_rank;
    Outstanding* of_window;
};

class Transfer final : public Request, private Deferrable {
public:
    // A buffer that a kind has no use for is empty.
    struct Plan {
        enum Kind { put, get, atomic } kind;
        Data source{};
        Data result{};
        std::vector<Range> ranges{}; // of the target,
        Strided strided{};           // unless it has a layout
        fi_datatype datatype = FI_UINT64;
        fi_op op = FI_NOOP;
        std::array<std::byte, 16> comparand{}; // for FI_CSWAP
    };

    static Held<Transfer> start(Plan&& plan, const Remote& remote, MPI_Win win);

    ssize_t post() override;
    Operation& operation() override { return *this; }
    void finish(const Completion& completion, int error) override;

private:
    Transfer(Plan&& plan, const Remote& remote);
    ssize_t post_range(const Range& range);

    Plan plan_;
    Remote remote_;
    Buffer source_;
    Buffer result_;
    std::size_t next_range_ = 0;
    std::size_t posted_bytes_ = 0;
    Count unfinished_ranges_;
    std::atomic<int> fabric_error_ = 0;
};

} // namespace weft::ompi
