#include "device.h"

#include "cli/failure.h"

#include <dlfcn.h>

#include <array>

namespace weft::bench {
namespace {

// Each argument must be as wide as the driver's parameter.
template <typename... Arguments>
int try_cuda(const char* name, Arguments... arguments)
{
    static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
    void* function = driver ? dlsym(driver, name) : nullptr;
    if (!function)
        throw Failure(Status::unavailable, "--device needs the CUDA driver, libcuda.so.1");
    return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

void call_cuda(const char* name, auto... arguments)
{
    if (const int error = try_cuda(name, arguments...))
        throw Failure(Status::unavailable,
                      std::string(name) + " gave CUDA's error " + std::to_string(error));
}

} // namespace

DeviceMemory::DeviceMemory(std::size_t bytes)
{
    int device = 0;
    void* context = nullptr;
    call_cuda("cuInit", 0U);
    call_cuda("cuDeviceGet", &device, 0);
    call_cuda("cuDevicePrimaryCtxRetain", &context, device);
    call_cuda("cuCtxSetCurrent", context);
    call_cuda("cuMemAlloc_v2", &start_, bytes);
}

DeviceMemory::~DeviceMemory() // NOLINT(bugprone-exception-escape): the driver is there.
{
    try_cuda("cuMemFree_v2", start_);
}

std::string DeviceMemory::device_name()
{
    int device = 0;
    std::array<char, 128> name{};
    call_cuda("cuCtxGetDevice", &device);
    call_cuda("cuDeviceGetName", name.data(), static_cast<int>(name.size() - 1), device);
    return name.data();
}

void DeviceMemory::upload(std::byte* to, std::span<const std::byte> from)
{
    call_cuda("cuMemcpyHtoD_v2", to, from.data(), from.size());
    call_cuda("cuStreamSynchronize", static_cast<void*>(nullptr));
}

void DeviceMemory::download(std::span<std::byte> to, const std::byte* from)
{
    call_cuda("cuMemcpyDtoH_v2", to.data(), from, to.size());
}

} // namespace weft::bench
