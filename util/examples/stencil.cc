// Heat in a plate whose left and right edges meet. Each rank has a band of columns, so its halos
// are strided. At the end the plate is transposed between the ranks, with no packing.
#include <weft/group.h>

#include <bit>
#include <cstdio>

namespace {

constexpr int rows = 190;
constexpr int columns = 230;

// A rank's part of so many.
struct Band {
    Band(int total, int rank, int ranks)
        : first{total * rank / ranks}, size{total * (rank + 1) / ranks - first}
    {}

    int first;
    int size;
};

void await_all(std::vector<weft::Future<>>& transfers)
{
    for (weft::Future<>& transfer : transfers)
        transfer.get();
    transfers.clear();
}

} // namespace

int main()
try {
    weft::Group group = weft::Group::join();
    const int rank = group.rank();
    const int ranks = group.size();
    const int left = (rank + ranks - 1) % ranks;
    const int right = (rank + 1) % ranks;

    const Band band{columns, rank, ranks};
    const weft::Layout padded = weft::Layout::row_major({rows, band.size + 2});
    const weft::Layout column{{rows}, {band.size + 2}};
    std::vector<double> storage(2 * padded.size());
    weft::View now = padded.at(storage.data());
    weft::View next = padded.at(storage.data() + padded.size());
    for (int row = 1; row < rows - 1; ++row)
        for (int at = 1; at <= band.size; ++at)
            now(row, at) = (row * 31 + (band.first + at) * 17) % 101;

    std::vector<weft::Future<>> transfers;
    for (int step = 0; step < 50; ++step, std::swap(now, next)) {
        enum { leftwards, rightwards };
        transfers.push_back(group.start_receive(column.at(&now(0, 0)), left, rightwards));
        transfers.push_back(
            group.start_receive(column.at(&now(0, band.size + 1)), right, leftwards));
        transfers.push_back(group.start_send(column.at(&now(0, 1)), left, leftwards));
        transfers.push_back(group.start_send(column.at(&now(0, band.size)), right, rightwards));
        await_all(transfers);
        for (int row = 1; row < rows - 1; ++row)
            for (int at = 1; at <= band.size; ++at)
                next(row, at) = 0.6 * now(row, at) + 0.1 * (now(row - 1, at) + now(row + 1, at) +
                                                            now(row, at - 1) + now(row, at + 1));
    }

    // This rank's band of the transpose's columns is a band of the plate's rows.
    const Band turned_band{rows, rank, ranks};
    std::vector<double> turned_storage(static_cast<std::size_t>(columns) * turned_band.size);
    const weft::View turned{turned_storage.data(), {columns, turned_band.size}};
    for (int other = 0; other < ranks; ++other) {
        const Band their_columns{columns, other, ranks};
        const Band their_rows{rows, other, ranks};
        transfers.push_back(group.start_receive(
            turned.block({their_columns.first, 0}, {their_columns.size, turned_band.size})
                .transposed(),
            other));
        transfers.push_back(group.start_send(
            now.block({their_rows.first, 1}, {their_rows.size, band.size}), other));
    }
    await_all(transfers);

    // Every bit of every cell counts, and so does its place.
    std::uint64_t checksum = 0;
    double hottest = 0;
    for (int row = 0; row < columns; ++row)
        for (int at = 0; at < turned_band.size; ++at) {
            const std::uint64_t place = row * rows + turned_band.first + at;
            checksum += std::bit_cast<std::uint64_t>(turned(row, at)) * (2 * place + 1);
            hottest = std::max(hottest, turned(row, at));
        }
    group.reduce(checksum, 0);
    group.reduce(hottest, 0, weft::Op::max);
    if (rank == 0)
        std::printf("hottest %.6f, checksum %016lx\n", hottest, checksum);
} catch (const std::exception& error) {
    std::fprintf(stderr, "stencil: %s\n", error.what());
    return 1;
}
