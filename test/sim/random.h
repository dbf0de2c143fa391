#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <initializer_list>
#include <random>

namespace weft::sim {

// One seed decides everything. The standard fixes the generator but not its distributions, so none
// is used, and a seed means the same run everywhere.
class Random {
public:
    explicit Random(std::uint64_t seed) : generator_(seed) {}

    std::uint64_t any() { return generator_(); }
    std::uint64_t below(std::uint64_t bound) { return generator_() % bound; }
    bool one_in(std::uint64_t odds) { return below(odds) == 0; }

    // From 0 to `most`, with every order of magnitude equally likely.
    std::uint64_t up_to(std::uint64_t most)
    {
        const std::uint64_t scale = std::uint64_t{1} << below(std::bit_width(most) + 1);
        return below(std::min(scale, most) + 1);
    }

    // The same, with more weight on the highest.
    std::uint64_t size_up_to(std::uint64_t most)
    {
        return one_in(3) ? below(most + 1) : up_to(most);
    }

    template <class T>
    T pick(std::initializer_list<T> choices)
    {
        return choices.begin()[below(choices.size())];
    }

private:
    std::mt19937_64 generator_;
};

} // namespace weft::sim
