#include "accumulate.h"

#include <algorithm>
#include <cstring>

#include "elements.h"
#include "error.h"

namespace weft::ompi {
namespace {

// Packed elements in host memory, and where the target has them.
struct Part {
    std::vector<Range> ranges;
    std::size_t size;
    const std::byte* operands;
    std::byte* result; // may be null
};

class Accumulator {
public:
    Accumulator(Window& window, int rank, const Accumulation& call)
        : window_(window), rank_(rank), call_(call),
          element_(ompi_datatype_get_single_predefined_type_from_args(call.target.type))
    {
        if (!element_)
            throw Error{MPI_ERR_TYPE};
        datatype_ = fabric_datatype(element_);
        const bool is_of_pairs = !datatype_ && (call.op == MPI_MINLOC || call.op == MPI_MAXLOC);
        if (!fabric_op(call.op) && !is_of_pairs)
            throw Error{MPI_ERR_OP};
        if (call.comparand) {
            if (element_->super.size > comparand_.size())
                throw Error{MPI_ERR_TYPE};
            Data(call.comparand, 1, element_).pack(comparand_.data());
        }
    }

    Held<Transfer> run()
    {
        const std::size_t size = (call_.op == MPI_NO_OP ? call_.target : call_.operands).size();
        if (size > call_.target.size() || (call_.result.count > 0 && size > call_.result.size()))
            throw Error{MPI_ERR_TRUNCATE};
        if (size == 0)
            return nullptr;
        std::vector<Range> ranges = ranges_of(call_.target, size);
        if (std::ranges::all_of(ranges, [&](const Range& range) { return is_native(range); }))
            return start_atomics(call_.operands, call_.result, std::move(ranges));

        const Buffer operands{call_.operands, Buffer::is_read};
        Buffer result{call_.result, Buffer::is_written};
        update_in_steps(
            {std::move(ranges), size, operands.start(), result.size() ? result.start() : nullptr});
        result.release(size);
        return nullptr;
    }

private:
    bool is_native(const Range& range) const
    {
        return datatype_ && range.address % element_of(*datatype_).alignment == 0;
    }

    Held<Transfer> start_atomics(const Data& operands, const Data& result,
                                 std::vector<Range> ranges)
    {
        return window_.start(rank_, {.kind = Transfer::Plan::atomic,
                                     .source = operands,
                                     .result = result,
                                     .ranges = std::move(ranges),
                                     .datatype = *datatype_,
                                     .op = call_.comparand ? FI_CSWAP : *fabric_op(call_.op),
                                     .comparand = comparand_});
    }

    // An element must always go the same way, since the lock does not keep out atomics.
    void update_in_steps(const Part& whole)
    {
        if (!datatype_)
            return update_under_lock(whole);
        std::size_t offset = 0;
        for (const Range& range : whole.ranges) {
            const Part part{{range},
                            range.size,
                            whole.operands + offset,
                            whole.result ? whole.result + offset : nullptr};
            offset += range.size;
            if (!is_native(range)) {
                update_under_lock(part);
                continue;
            }
            const Data operands(part.operands, call_.op == MPI_NO_OP ? 0 : part.size, MPI_BYTE);
            const Data result(part.result, part.result ? part.size : 0, MPI_BYTE);
            check_mpi(start_atomics(operands, result, part.ranges)->wait());
        }
    }

    void update_under_lock(const Part& part)
    {
        std::vector<std::byte> values(part.size);
        const Data bytes(values.data(), values.size(), MPI_BYTE);
        window_.acquire(rank_, Window::accumulate_lock, true);
        try {
            check_mpi(window_.start(rank_, {Transfer::Plan::get, {}, bytes, part.ranges})->wait());
            if (part.result)
                std::ranges::copy(values, part.result);
            if (combine(values, part.operands))
                check_mpi(
                    window_.start(rank_, {Transfer::Plan::put, bytes, {}, part.ranges})->wait());
        } catch (...) {
            window_.release(rank_, Window::accumulate_lock, true);
            throw;
        }
        window_.release(rank_, Window::accumulate_lock, true);
    }

    // False if the values stay as they are.
    bool combine(std::vector<std::byte>& values, const std::byte* operands) const
    {
        const std::size_t size = values.size();
        if (call_.op == MPI_NO_OP ||
            (call_.comparand && std::memcmp(values.data(), comparand_.data(), size) != 0))
            return false;
        if (call_.op == MPI_REPLACE) {
            std::copy_n(operands, size, values.begin());
            return true;
        }
        // Open MPI's operations take arrays, in which a pair has its padding.
        const std::size_t count = size / element_->super.size;
        const std::size_t span = count * (element_->super.ub - element_->super.lb);
        std::vector<std::byte> in(span), in_and_out(span);
        Data(in.data(), count, element_).unpack(operands, size);
        const Data updated(in_and_out.data(), count, element_);
        updated.unpack(values.data(), size);
        check_mpi(PMPI_Reduce_local(in.data(), in_and_out.data(), static_cast<int>(count), element_,
                                    call_.op));
        updated.pack(values.data());
        return true;
    }

    Window& window_;
    int rank_;
    const Accumulation& call_;
    MPI_Datatype element_;
    std::optional<fi_datatype> datatype_;
    decltype(Transfer::Plan::comparand) comparand_{};
};

} // namespace

Held<Transfer> accumulate(Window& window, int rank, const Accumulation& call)
{
    return Accumulator{window, rank, call}.run();
}

} // namespace weft::ompi
