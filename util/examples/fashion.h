// Fashion-MNIST, by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research (MIT licence),
// as Debian's dataset-fashion-mnist installs it. These are its 10,000 test pictures, at half the
// size.
#pragma once

#include <zlib.h>

#include <array>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace fashion {

inline constexpr std::size_t side = 14;
inline constexpr std::size_t pixels = side * side;
inline constexpr std::size_t classes = 10;
// The examples learn from the first so many, and are judged on the rest.
inline constexpr std::size_t training_size = 8000;

struct Picture {
    std::array<std::uint8_t, pixels> brightness;
    std::uint8_t label;
};

// What follows the header of a gzipped IDX file.
inline std::vector<std::uint8_t> read_idx(const std::string& path, long header, std::size_t size)
{
    const std::unique_ptr<gzFile_s, decltype(&gzclose)> file{gzopen(path.c_str(), "rb"), gzclose};
    std::vector<std::uint8_t> bytes(size);
    if (!file || gzseek(file.get(), header, SEEK_SET) != header ||
        gzfread(bytes.data(), 1, size, file.get()) != size)
        throw std::runtime_error{"cannot read " + path + "; install dataset-fashion-mnist"};
    return bytes;
}

inline std::vector<Picture> load(const std::string& folder = "/usr/share/datasets/fashion-mnist")
{
    std::vector<Picture> pictures(10'000);
    const auto images =
        read_idx(folder + "/t10k-images-idx3-ubyte.gz", 16, pictures.size() * 4 * pixels);
    const auto labels = read_idx(folder + "/t10k-labels-idx1-ubyte.gz", 8, pictures.size());
    for (std::size_t index = 0; index < pictures.size(); ++index) {
        pictures[index].label = labels[index] % classes;
        for (std::size_t pixel = 0; pixel < pixels; ++pixel) {
            const std::uint8_t* corner =
                &images[4 * (index * pixels + pixel / side * side) + 2 * (pixel % side)];
            pictures[index].brightness[pixel] =
                (corner[0] + corner[1] + corner[2 * side] + corner[2 * side + 1]) / 4;
        }
    }
    return pictures;
}

} // namespace fashion
