#include "base/os/mapping.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

namespace weft {

std::size_t largest_file_size()
{
    rlimit limit{};
    getrlimit(RLIMIT_FSIZE, &limit);
    return limit.rlim_cur;
}

Error file_size_error(std::string_view what, std::size_t size)
{
    return Error(EFBIG, what, " needs a file of ", (size + 1023) / 1024,
                 " KiB, and ulimit -f allows ", largest_file_size() / 1024, " KiB");
}

Fd make_sealed_file(const char* name, std::size_t size)
{
    if (size > largest_file_size())
        throw file_size_error("shared memory", size);
    Fd file = Fd::opened_to("create shared memory",
                            [&] { return memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING); });
    checked(ftruncate(file.get(), static_cast<off_t>(size)), "size shared memory");
    checked(fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL),
            "seal shared memory");
    return file;
}

Mapping::Mapping(const Fd& file, std::size_t size)
{
    const int seals = checked(fcntl(file.get(), F_GET_SEALS), "read the seals of shared memory");
    struct stat status = {};
    checked(fstat(file.get(), &status), "read the size of shared memory");
    if (!(seals & F_SEAL_SHRINK) || static_cast<std::size_t>(status.st_size) != size)
        throw Error(EINVAL, "shared memory is not sealed at ", size, " bytes");
    *this = part_of(file, 0, size);
}

Mapping Mapping::part_of(const Fd& file, std::size_t offset, std::size_t size)
{
    const auto no_fork = ForkHandler::block_forks();
    void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(),
                         static_cast<off_t>(offset));
    if (address == MAP_FAILED)
        throw_errno("map shared memory");
    madvise(address, size, MADV_DONTFORK);
    Mapping mapping;
    mapping.address_ = address;
    mapping.size_ = size;
    return mapping;
}

Mapping::~Mapping()
{
    if (address_)
        munmap(address_, size_);
}

Mapping Mapping::for_devices(std::size_t size)
{
    Mapping mapping;
    mapping.grow_private(size);
    madvise(mapping.address_, size, MADV_DONTFORK);
    return mapping;
}

void Mapping::grow_private(std::size_t size)
{
    void* address =
        address_ ? mremap(address_, size_, size, MREMAP_MAYMOVE)
                 : mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address == MAP_FAILED)
        throw_errno("map memory");
    address_ = address;
    size_ = size;
}

} // namespace weft
