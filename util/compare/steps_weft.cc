// Training steps on libweftgroup, for tensors.sh.
#include "steps.h"

#include <weft/group.h>

namespace {

void time_tensors(weft::Group& group, const char* name, weft::steps::Gradients gradients, int steps,
                  const weft::TensorOptions& options = {})
{
    weft::Tensors tensors{group, options};
    std::vector<std::string> names;
    names.reserve(gradients.size());
    for (std::size_t index = 0; index < gradients.size(); ++index)
        names.push_back("model.layers." + std::to_string(index) + ".gradient");
    std::vector<weft::Future<>> sums(gradients.size());

    const auto sum = [&] {
        for (std::size_t index = 0; index < gradients.size(); ++index)
            sums[index] = tensors.allreduce(names[index], gradients[index]);
        for (weft::Future<>& future : sums)
            future.get();
    };
    weft::steps::time_steps(
        name, gradients, steps, group.rank(), group.size(), [&] { group.barrier(); }, sum);
}

} // namespace

int main()
try {
    weft::Group group = weft::Group::join();
    time_tensors(group, "small", weft::steps::small_tensors(), 200);
    time_tensors(group, "unfused", weft::steps::small_tensors(), 200, {.fusion_bytes = 0});
    time_tensors(group, "resnet50", weft::steps::resnet50(), 8);
} catch (const std::exception& error) {
    std::fprintf(stderr, "steps_weft: %s\n", error.what());
    return 1;
}
