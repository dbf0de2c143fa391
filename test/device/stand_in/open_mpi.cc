// The further calls without which Open MPI's CUDA accelerator does not load.
#include "state.h"

#include <cstdio>

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.
extern "C" {

CUresult cuDeviceCanAccessPeer(int* can, CUdevice one, CUdevice other)
{
    *can = one != other ? 1 : 0;
    return CUDA_SUCCESS;
}

// It has none of the features that Open MPI asks about.
CUresult cuDeviceGetAttribute(int* value, int, CUdevice)
{
    *value = 0;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char* text, int size, CUdevice device)
{
    std::snprintf(text, size, "0000:%02x:00.0", device + 1);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned* flags, int* is_active)
{
    *flags = 0;
    *is_active = 1;
    return CUDA_SUCCESS;
}

// Such memory stays pageable here.
CUresult cuMemHostRegister_v2(void*, std::size_t, unsigned)
{
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void*)
{
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle*, void*)
{
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp*, CUmemGenericAllocationHandle)
{
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuMemGetAccess(unsigned long long*, const CUmemLocation*, CUdeviceptr)
{
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuMemPoolGetAccess(int*, void*, CUmemLocation*)
{
    return CUDA_ERROR_NOT_SUPPORTED;
}
}
// NOLINTEND(readability-identifier-naming)
