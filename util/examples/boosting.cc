// Boosted trees that tell shirts from other clothes. Each rank has some of the pictures, and the
// histograms of their gradients are summed for each level of a tree.
#include "fashion.h"

#include <weft/group.h>

#include <cmath>
#include <cstdio>
#include <numeric>

namespace {

constexpr std::size_t bins = 16;
constexpr std::size_t depth = 4;
constexpr double unit = 0x1p-30;

// In fixed point, so that the order of a sum cannot change which split wins.
struct Gradient {
    Gradient operator+(const Gradient& other) const noexcept
    {
        return {first + other.first, second + other.second};
    }
    Gradient operator-(const Gradient& other) const
    {
        return *this + Gradient{-other.first, -other.second};
    }
    double step() const
    {
        return -static_cast<double>(first) / (static_cast<double>(second) + 1 / unit);
    }
    double gain() const { return -step() * static_cast<double>(first); }

    std::int64_t first = 0;
    std::int64_t second = 0;
};

struct Split {
    std::size_t pixel = 0;
    std::size_t last_left_bin = 0;
    std::array<double, 2> steps{};
};

struct Row {
    std::size_t bin(std::size_t pixel) const { return picture->brightness[pixel] * bins / 256; }
    bool is_shirt() const { return picture->label == 6; }

    const fashion::Picture* picture;
    bool is_for_training;
    double score = 0;
    Gradient gradient{};
    std::size_t node = 0; // within its level
};

Split best_split(const weft::View<Gradient>& histograms, std::size_t node)
{
    Split best;
    double best_gain = -1;
    const Gradient total =
        std::accumulate(&histograms(node, 0, 0), &histograms(node, 1, 0), Gradient{});
    for (std::size_t pixel = 0; pixel < fashion::pixels; ++pixel) {
        Gradient left;
        for (std::size_t bin = 0; bin < bins; ++bin) {
            left = left + histograms(node, pixel, bin);
            const Gradient right = total - left;
            if (const double gain = left.gain() + right.gain(); gain > best_gain) {
                best_gain = gain;
                best = {pixel, bin, {left.step(), right.step()}};
            }
        }
    }
    return best;
}

void add_tree(weft::Group& group, std::vector<Row>& rows)
{
    for (Row& row : rows) {
        const double chance = 1 / (1 + std::exp(-row.score));
        row.node = 0;
        if (row.is_for_training)
            row.gradient = {std::llround((chance - row.is_shirt()) / unit),
                            std::llround(chance * (1 - chance) / unit)};
    }
    for (std::size_t level = 0, nodes = 1; level < depth; ++level, nodes *= 2) {
        std::vector<Gradient> storage(nodes * fashion::pixels * bins);
        const weft::View histograms{storage.data(), {nodes, fashion::pixels, bins}};
        group.allreduce(histograms, std::plus{}, [&] {
            for (const Row& row : rows)
                for (std::size_t pixel = 0; pixel < fashion::pixels; ++pixel) {
                    Gradient& sum = histograms(row.node, pixel, row.bin(pixel));
                    sum = sum + row.gradient;
                }
        });

        // Each rank searches a run of the nodes, which may be none.
        std::vector<Split> own;
        for (std::size_t node = nodes * group.rank() / group.size();
             node < nodes * (group.rank() + 1) / group.size(); ++node)
            own.push_back(best_split(histograms, node));
        const std::vector<Split> splits = group.allgather_slices(own).values;

        for (Row& row : rows) {
            const Split& split = splits[row.node];
            const std::size_t side = row.bin(split.pixel) > split.last_left_bin;
            row.node = 2 * row.node + side;
            row.score += level + 1 == depth ? 0.5 * split.steps[side] : 0;
        }
    }
}

} // namespace

int main()
try {
    weft::Group group = weft::Group::join();
    std::vector<fashion::Picture> pictures;
    if (group.rank() == 0)
        pictures = fashion::load();
    group.broadcast(pictures, 0); // Only rank 0 knows how many there are.

    std::vector<Row> rows;
    for (std::size_t index = group.rank(); index < pictures.size(); index += group.size())
        rows.push_back({&pictures[index], index < fashion::training_size});
    group.print("I have " + std::to_string(rows.size()) + " pictures");
    for (int tree = 0; tree < 12; ++tree)
        add_tree(group, rows);

    std::array<std::int64_t, 2> totals{};
    auto& [loss, hits] = totals;
    for (const Row& row : rows) {
        if (row.is_for_training)
            continue;
        loss += std::llround(std::log1p(std::exp(row.is_shirt() ? -row.score : row.score)) / unit);
        hits += (row.score > 0) == row.is_shirt();
    }
    group.reduce(totals, 0);
    const auto judged = static_cast<double>(pictures.size() - fashion::training_size);
    if (group.rank() == 0)
        std::printf("loss %.8f, accuracy %.4f\n", static_cast<double>(loss) * unit / judged,
                    static_cast<double>(hits) / judged);
} catch (const std::exception& error) {
    std::fprintf(stderr, "boosting: %s\n", error.what());
    return 1;
}
