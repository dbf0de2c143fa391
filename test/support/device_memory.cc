#include "device_memory.h"

namespace weft::test {
namespace {

// Of virtual memory, on every GPU so far.
constexpr std::size_t granularity = 2 * MiB;

std::size_t mapped_size(std::size_t size)
{
    return (size / granularity + 1) * granularity;
}

CUdeviceptr map_virtual_memory(std::size_t size)
{
    constexpr CUmemLocation first_device{1, 0};
    const CUmemAllocationProp properties{1, 0, first_device, nullptr, {}};
    const CUmemAccessDesc access{first_device, 3};
    CUdeviceptr start = 0;
    CUmemGenericAllocationHandle handle = 0;
    check_cuda(CUDA(cuMemAddressReserve)(&start, size, 0, 0, 0));
    check_cuda(CUDA(cuMemCreate)(&handle, size, &properties, 0));
    check_cuda(CUDA(cuMemMap)(start, size, 0, handle, 0));
    check_cuda(CUDA(cuMemRelease)(handle));
    check_cuda(CUDA(cuMemSetAccess)(start, size, &access, 1));
    return start;
}

CUcontext primary_context()
{
    if (!cuda_library())
        fail("there is no libcuda.so.1; run this through test/device/run.sh");
    check_cuda(CUDA(cuInit)(0));
    CUcontext context = nullptr;
    check_cuda(CUDA(cuDevicePrimaryCtxRetain)(&context, 0));
    return context;
}

} // namespace

void check_cuda(CUresult result, Where where)
{
    if (result != CUDA_SUCCESS)
        fail("a call to CUDA has failed with error " + std::to_string(result), where);
}

InContext::InContext(CUcontext context)
{
    check_cuda(CUDA(cuCtxPushCurrent_v2)(context ? context : primary_context()));
}

InContext::~InContext()
{
    CUcontext popped = nullptr;
    CUDA(cuCtxPopCurrent_v2)(&popped);
}

DeviceMemory::DeviceMemory(ByteView contents, Allocator allocator, CUcontext context)
    : size_{contents.size()}, allocator_{allocator}, context_{context ? context : primary_context()}
{
    const InContext current{context_};
    const std::size_t size = std::max<std::size_t>(size_, 1);
    switch (allocator) {
    case Allocator::plain:
        check_cuda(CUDA(cuMemAlloc_v2)(&start_, size));
        break;
    case Allocator::pooled:
        check_cuda(CUDA(cuMemAllocAsync)(&start_, size, nullptr));
        break;
    case Allocator::virtual_memory:
        start_ = map_virtual_memory(mapped_size(size));
        break;
    case Allocator::managed:
        check_cuda(CUDA(cuMemAllocManaged)(&start_, size, CU_MEM_ATTACH_GLOBAL));
        break;
    case Allocator::pinned_host:
        check_cuda(CUDA(cuMemHostAlloc)(reinterpret_cast<void**>(&start_), size, 0));
        break;
    }
    write(contents);
}

Bytes DeviceMemory::read(std::size_t most) const
{
    const std::size_t size = std::min(most, size_);
    if (allocator_ == Allocator::pinned_host)
        return {data(), data() + size};
    const InContext current{context_};
    Bytes bytes(size);
    check_cuda(CUDA(cuMemcpyDtoH_v2)(bytes.data(), start_, size));
    return bytes;
}

void DeviceMemory::write(ByteView bytes, std::size_t offset) const
{
    if (allocator_ == Allocator::pinned_host)
        return static_cast<void>(std::copy(bytes.begin(), bytes.end(), data() + offset));
    const InContext current{context_};
    check_cuda(CUDA(cuMemcpyHtoD_v2)(start_ + offset, bytes.data(), bytes.size()));
    check_cuda(CUDA(cuStreamSynchronize)(nullptr));
}

// In a forked child every call fails, and there is nothing to free.
void DeviceMemory::free()
{
    if (!std::exchange(is_allocated_, false) || CUDA(cuCtxPushCurrent_v2)(context_) != CUDA_SUCCESS)
        return;
    if (allocator_ == Allocator::virtual_memory) {
        CUDA(cuMemUnmap)(start_, mapped_size(size_));
        CUDA(cuMemAddressFree)(start_, mapped_size(size_));
    } else if (allocator_ == Allocator::pinned_host) {
        CUDA(cuMemFreeHost)(data());
    } else {
        CUDA(cuMemFree_v2)(start_);
    }
    CUcontext popped = nullptr;
    CUDA(cuCtxPopCurrent_v2)(&popped);
}

} // namespace weft::test
