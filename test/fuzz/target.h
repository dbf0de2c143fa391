// What the fuzz targets share. Each is one source file, which defines the two
// functions below. A check that fails throws, which ends the run with a finding.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/bytes.h"
#include "base/text.h"
#include "support/check.h"

namespace weft::fuzz {

using ByteVector = std::vector<std::byte>;

// Gives zeros once it has run out.
class Input {
public:
    explicit Input(Bytes bytes) : rest_(bytes) {}

    bool empty() const { return rest_.empty(); }

    // In an allocation of their own, so that ASan sees a parser that looks past them.
    ByteVector take_up_to(std::size_t size)
    {
        const Bytes taken = rest_.first(std::min(size, rest_.size()));
        rest_ = rest_.subspan(taken.size());
        return {taken.begin(), taken.end()};
    }

    ByteVector take_exactly(std::size_t size)
    {
        ByteVector bytes(size);
        fill(bytes);
        return bytes;
    }

    template <Packed T>
    T take()
    {
        T value{};
        fill(std::as_writable_bytes(std::span{&value, 1}));
        return value;
    }

private:
    void fill(MutableBytes bytes)
    {
        const std::size_t size = std::min(bytes.size(), rest_.size());
        copy_bytes(bytes.data(), rest_.data(), size);
        rest_ = rest_.subspan(size);
    }

    Bytes rest_;
};

// The bytes of all the parts, each of which is a plain struct or a ByteVector.
template <class... Parts>
ByteVector join(const Parts&... parts)
{
    ByteVector all;
    const auto append = [&]<class Part>(const Part& part) {
        if constexpr (std::is_same_v<Part, ByteVector>)
            all.insert(all.end(), part.begin(), part.end());
        else
            all.insert(all.end(), bytes_of(part).begin(), bytes_of(part).end());
    };
    (append(parts), ...);
    return all;
}

// Valid inputs to start from.
std::vector<ByteVector> seeds();
void try_input(Input input);

} // namespace weft::fuzz
