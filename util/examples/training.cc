// Data-parallel training of a network with one hidden layer. Each rank takes its share of every
// batch, and the gradients are summed as named tensors.
#include "fashion.h"

#include <weft/group.h>

#include <cmath>
#include <cstdio>
#include <random>

namespace {

using Vector = std::vector<double>;

struct Layer {
    Layer(const std::string& name, std::size_t inputs, std::size_t outputs, std::mt19937& random)
        : weights{name + ".weights", Vector(outputs * inputs)}, bias{name + ".bias",
                                                                     Vector(outputs)}
    {
        for (double& weight : weights.values)
            weight = (static_cast<double>(random()) / 0x1p31 - 1) / std::sqrt(inputs);
    }

    Vector forward(const Vector& input) const
    {
        Vector output = bias.values;
        for (std::size_t to = 0; to < output.size(); ++to)
            for (std::size_t from = 0; from < input.size(); ++from)
                output[to] += weights.values[to * input.size() + from] * input[from];
        return output;
    }

    // Adds to the gradients, and returns the error at the input.
    Vector backward(const Vector& input, const Vector& error)
    {
        Vector blame(input.size());
        for (std::size_t to = 0; to < error.size(); ++to) {
            bias.gradient[to] += error[to];
            for (std::size_t from = 0; from < input.size(); ++from) {
                weights.gradient[to * input.size() + from] += error[to] * input[from];
                blame[from] += error[to] * weights.values[to * input.size() + from];
            }
        }
        return blame;
    }

    struct Parameter {
        std::string name;
        Vector values;
        Vector gradient = Vector(values.size());
    } weights, bias;
};

// Returns the chance of each class, and adds to the gradients if it is to learn.
Vector classify(Layer& hidden, Layer& last, const fashion::Picture& picture, bool learns)
{
    Vector input;
    for (const std::uint8_t brightness : picture.brightness)
        input.push_back(brightness / 255.0);
    Vector activity = hidden.forward(input);
    for (double& value : activity)
        value = std::tanh(value);
    Vector chances = last.forward(activity);
    double total = 0;
    for (double& chance : chances)
        total += chance = std::exp(chance);
    for (double& chance : chances)
        chance /= total;

    if (learns) {
        Vector error = chances;
        error[picture.label] -= 1;
        error = last.backward(activity, error);
        for (std::size_t unit = 0; unit < error.size(); ++unit)
            error[unit] *= 1 - activity[unit] * activity[unit];
        hidden.backward(input, error);
    }
    return chances;
}

} // namespace

int main()
try {
    constexpr std::size_t batch = 50;
    constexpr double rate = 0.2;
    const std::vector<fashion::Picture> pictures = fashion::load();

    weft::Group group = weft::Group::join();
    weft::Tensors tensors{group};
    const auto rank = static_cast<std::size_t>(group.rank());
    const auto ranks = static_cast<std::size_t>(group.size());

    std::mt19937 random{rank};
    Layer hidden{"hidden", fashion::pixels, 24, random};
    Layer last{"last", 24, fashion::classes, random};
    std::array parameters{&last.bias, &last.weights, &hidden.bias, &hidden.weights};
    for (Layer::Parameter* parameter : parameters)
        tensors.broadcast(parameter->name, parameter->values, 0).get();

    for (std::size_t first = 0; first < fashion::training_size; first += batch) {
        for (std::size_t index = first + rank; index < first + batch; index += ranks)
            classify(hidden, last, pictures[index], true);

        std::ranges::shuffle(parameters, random); // Ranks need not agree on an order.
        std::vector<weft::Future<>> sums;
        sums.reserve(parameters.size());
        for (Layer::Parameter* parameter : parameters)
            sums.push_back(tensors.allreduce(parameter->name + ".gradient", parameter->gradient));
        for (weft::Future<>& sum : sums)
            sum.get();
        for (Layer::Parameter* parameter : parameters)
            for (std::size_t index = 0; index < parameter->values.size(); ++index)
                parameter->values[index] -=
                    rate / batch * std::exchange(parameter->gradient[index], 0);
    }

    // Ranks may have different numbers of rows.
    Vector scores;
    for (std::size_t index = fashion::training_size + rank; index < pictures.size();
         index += ranks) {
        const Vector chances = classify(hidden, last, pictures[index], false);
        const double chance = chances[pictures[index].label];
        scores.insert(scores.end(),
                      {-std::log(chance), chance == std::ranges::max(chances) ? 1. : 0.});
    }
    const weft::GatheredTensor all =
        tensors.allgather("scores", {scores.data(), {scores.size() / 2, 2}}).get();
    const weft::View table{all.values<double>().data(), all.shape};
    std::array<double, 2> means{};
    for (std::int64_t row = 0; row < table.extent(0); ++row)
        for (const int column : {0, 1})
            means[column] += table(row, column) / static_cast<double>(table.extent(0));
    if (rank == 0)
        std::printf("loss %.8f, accuracy %.4f\n", means[0], means[1]);
} catch (const std::exception& error) {
    std::fprintf(stderr, "training: %s\n", error.what());
    return 1;
}
