#include "transfer.h"

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#include "elements.h"
#include "error.h"

namespace weft::ompi {
namespace {

std::vector<Range> split_for_atomics(const std::vector<Range>& ranges, fi_datatype datatype)
{
    std::size_t most = 0;
    check_fabric(fi_fetch_atomicvalid(endpoint->ep.get(), datatype, FI_ATOMIC_READ, &most),
                 "learn the size of an atomic");
    most *= element_of(datatype).size;

    std::vector<Range> pieces;
    for (const auto [address, size] : ranges) {
        for (std::size_t offset = 0; offset < size; offset += most)
            pieces.push_back({address + offset, std::min(most, size - offset)});
    }
    return pieces;
}

} // namespace

Transfer::Transfer(Plan&& plan, const Remote& remote)
    : Request(OMPI_REQUEST_WIN), plan_(std::move(plan)), remote_(remote),
      source_(plan_.source, Buffer::is_read | Buffer::may_be_on_device),
      result_(plan_.result, Buffer::is_written | Buffer::may_be_on_device)
{
    if (plan_.kind == Plan::atomic)
        plan_.ranges = split_for_atomics(plan_.ranges, plan_.datatype);
    if (plan_.strided.layout)
        plan_.ranges = {{reinterpret_cast<std::uintptr_t>(plan_.strided.first_element),
                         plan_.strided.layout->size}};
    unfinished_ranges_.set(static_cast<long>(plan_.ranges.size()));
}

Held<Transfer> Transfer::start(Plan&& plan, const Remote& remote, MPI_Win win)
{
    Held<Transfer> transfer{new Transfer{std::move(plan), remote}};
    transfer->open(nullptr);
    transfer->req_ompi.req_mpi_object.win = win;
    transfer->activate();
    remote.of_rank->transfers.add(1);
    remote.of_window->transfers.add(1);
    endpoint->start(*transfer, remote.address);
    return transfer;
}

ssize_t Transfer::post_range(const Range& range)
{
    fid_ep* ep = endpoint->ep.get();
    std::byte* source = source_.start() + posted_bytes_;
    std::byte* result = result_.start() + posted_bytes_;
    void* of_source = source_.descriptor();
    void* of_result = result_.descriptor();
    const fi_addr_t to = remote_.address;
    const auto [at, size] = range;
    const std::uint64_t key = remote_.key;

    if (const fid_weft_layout* layout = plan_.strided.layout.get()) {
        const bool is_put = plan_.kind == Plan::put;
        const fi_weft_rma rma{is_put ? source : result, nullptr, to, at, key, layout, 0, context()};
        return (is_put ? endpoint->weft->write : endpoint->weft->read)(ep, &rma, 0);
    }
    if (plan_.kind == Plan::put)
        return fi_write(ep, source, size, of_source, to, at, key, context());
    if (plan_.kind == Plan::get)
        return fi_read(ep, result, size, of_result, to, at, key, context());

    const fi_datatype type = plan_.datatype;
    const std::size_t count = size / element_of(type).size;
    if (plan_.op == FI_CSWAP)
        return fi_compare_atomic(ep, source, count, of_source, plan_.comparand.data(), nullptr,
                                 result, of_result, to, at, key, type, FI_CSWAP, context());
    if (result_.size() > 0)
        return fi_fetch_atomic(ep, source, count, of_source, result, of_result, to, at, key, type,
                               plan_.op, context());
    return fi_atomic(ep, source, count, of_source, to, at, key, type, plan_.op, context());
}

ssize_t Transfer::post()
{
    // Once the last range is posted, another thread may free this.
    for (std::size_t left = plan_.ranges.size() - next_range_; left > 0; --left) {
        const Range range = plan_.ranges[next_range_];
        if (const ssize_t error = post_range(range)) {
            if (error != -FI_EAGAIN) // One call of finish() then stands for all the rest.
                unfinished_ranges_.add(1 - static_cast<long>(left));
            return error;
        }
        if (left > 1) {
            ++next_range_;
            posted_bytes_ += range.size;
        }
    }
    return 0;
}

void Transfer::finish(const Completion&, int error)
{
    if (error != 0)
        fabric_error_ = error;
    if (unfinished_ranges_.add(-1) > 0)
        return;

    record_failure(fabric_error_);
    const int error_class = status().MPI_ERROR;
    source_.release();
    result_.release(error_class == MPI_SUCCESS ? posted_bytes_ + plan_.ranges.back().size : 0);
    for (Outstanding* outstanding : {remote_.of_rank, remote_.of_window}) {
        if (error_class != MPI_SUCCESS)
            outstanding->error = error_class;
        outstanding->transfers.add(-1);
    }
    complete();
}

} // namespace weft::ompi
