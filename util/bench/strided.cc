#include "strided.h"

#include "payload.h"
#include "stopwatch.h"

#include <rdma/fi_ext_weft.h>

namespace weft::bench {

namespace {

constexpr std::size_t matrix_width = 2048;
constexpr std::size_t block_width = 4;
// Where the leader gets its block back. The follower returns it from where it has put it.
constexpr std::size_t echo_column = matrix_width / 2;

std::size_t rows_in(const Turn& turn)
{
    return std::max<std::size_t>(
        round_up(turn.size, block_width * sizeof(double)) / (block_width * sizeof(double)), 1);
}

const fi_weft_ops* extension_of(const Domain& domain)
{
    void* ops = nullptr;
    fid& handle = domain.domain->fid;
    const bool has_it = FI_CHECK_OP(handle.ops, struct fi_ops, ops_open) &&
                        fi_open_ops(&handle, FI_WEFT_OPS_1, 0, &ops, nullptr) == 0;
    return has_it ? static_cast<fi_weft_ops*>(ops) : nullptr;
}

} // namespace

bool offers_layouts(const Domain& domain)
{
    return extension_of(domain) != nullptr;
}

std::size_t strided_memory_for(const Turn& turn)
{
    return page_bytes + rows_in(turn) * matrix_width * sizeof(double);
}

Timing run_strided(Endpoint& endpoint, Role role, const Turn& turn)
{
    const fi_weft_ops& weft = *extension_of(endpoint.domain());
    const std::size_t rows = rows_in(turn);
    const std::span matrix = endpoint.arena().take<double>(rows * matrix_width);
    const std::span transfers = endpoint.arena().take<Transfer>(2);
    const auto for_each_row = [&](std::size_t column, auto visit) {
        for (std::size_t row = 0; row < rows; ++row)
            visit(std::as_writable_bytes(matrix.subspan(row * matrix_width + column, block_width)),
                  derive_seed(turn.seed, row));
    };

    const std::array<fi_weft_dim, 2> dimensions{
        {{rows, matrix_width * sizeof(double)}, {block_width, sizeof(double)}}};
    const auto layout = open<fid_weft_layout>("make a layout", [&](auto** made) {
        return weft.layout_open(sizeof(double), dimensions.data(), dimensions.size(), made);
    });
    const auto start = [&](auto call, std::size_t column, Transfer& transfer) {
        const fi_weft_msg msg{&matrix[column], layout.get(), endpoint.partner(), 0, 0, 0,
                              &transfer};
        endpoint.start(transfer, "start a strided transfer",
                       [&] { return call(endpoint.handle(), &msg, 0); });
    };

    const bool leads = role == Role::leader;
    if (leads)
        for_each_row(0, write_payload);
    for_each_row(echo_column, poison_payload);
    Stopwatch stopwatch(turn);
    for (std::uint64_t lap = 0, laps = turn.laps_with_warm_up(); lap < laps; ++lap) {
        start(weft.recv, echo_column, transfers[0]);
        if (!leads)
            endpoint.await(transfers[0]);
        start(weft.send, leads ? 0 : echo_column, transfers[1]);
        stopwatch.mark(lap);
        endpoint.await(transfers[1]);
        endpoint.await(transfers[0]);
    }
    for_each_row(echo_column,
                 [](auto bytes, std::uint64_t seed) { verify_payload(bytes, seed, "row"); });
    return stopwatch.timing();
}

} // namespace weft::bench
