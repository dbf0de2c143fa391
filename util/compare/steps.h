// The gradients of a training step, and the timing of their sum. Two programs share it.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <stdexcept>
#include <vector>

namespace weft::steps {

using Gradients = std::vector<std::vector<float>>;

// Like biases and batch norms: 64 to 512 elements, and 188 KiB in all.
inline Gradients small_tensors()
{
    Gradients gradients;
    for (int index = 0; index < 200; ++index)
        gradients.emplace_back(64 << index % 4);
    return gradients;
}

// 161 tensors with 25,557,032 elements, last layer first, as a backward pass yields them.
inline Gradients resnet50()
{
    Gradients gradients;
    const auto add_convolution = [&](std::size_t inputs, std::size_t outputs, std::size_t side) {
        gradients.emplace_back(inputs * outputs * side * side);
        gradients.insert(gradients.end(), 2, std::vector<float>(outputs)); // its batch norm
    };
    add_convolution(3, 64, 7);
    std::size_t inputs = 64;
    std::size_t width = 64;
    for (const int blocks : {3, 4, 6, 3}) {
        for (int block = 0; block < blocks; ++block, inputs = 4 * width) {
            add_convolution(inputs, width, 1);
            add_convolution(width, width, 3);
            add_convolution(width, 4 * width, 1);
            if (block == 0)
                add_convolution(inputs, 4 * width, 1);
        }
        width *= 2;
    }
    gradients.emplace_back(inputs * 1000);
    gradients.emplace_back(1000);
    std::reverse(gradients.begin(), gradients.end());
    return gradients;
}

// Prints "NAME NANOSECONDS" at rank 0: the median of the steps after a warm-up. Every step starts
// from freshly written gradients, and is checked.
template <class Barrier, class Sum>
void time_steps(const char* name, Gradients& gradients, int steps, int rank, int ranks,
                const Barrier& barrier, const Sum& sum)
{
    std::vector<std::chrono::nanoseconds> times;
    for (int step = -steps / 4; step < steps; ++step) {
        const auto value_at = [&](std::size_t tensor, std::size_t index) {
            return static_cast<float>((tensor + index + static_cast<std::size_t>(step)) % 1024);
        };
        for (std::size_t tensor = 0; tensor < gradients.size(); ++tensor)
            for (std::size_t index = 0; index < gradients[tensor].size(); ++index)
                gradients[tensor][index] = value_at(tensor, index) * static_cast<float>(rank + 1);

        barrier();
        const auto start = std::chrono::steady_clock::now();
        sum();
        if (step >= 0)
            times.push_back(std::chrono::steady_clock::now() - start);

        const int factor = ranks * (ranks + 1) / 2;
        bool is_wrong = false;
        for (std::size_t tensor = 0; tensor < gradients.size(); ++tensor)
            for (std::size_t index = 0; index < gradients[tensor].size(); ++index)
                is_wrong |= gradients[tensor][index] !=
                            value_at(tensor, index) * static_cast<float>(factor);
        if (is_wrong)
            throw std::runtime_error{"a sum is wrong"};
    }
    std::sort(times.begin(), times.end());
    if (rank == 0)
        std::printf("%s %ld\n", name, static_cast<long>(times[times.size() / 2].count()));
}

} // namespace weft::steps
