#include "fit.h"

#include <array>

#include "open_mpi.h"

namespace weft::ompi {
namespace {

struct Structure {
    const char* name;
    std::size_t size;
    std::size_t growth = 0;

    bool fits() const
    {
        const auto* running = find_symbol<opal_class_t>(std::string{name} + "_class");
        return running && running->cls_sizeof >= size && running->cls_sizeof <= size + growth;
    }
};

constexpr std::array structures{
    Structure{"ompi_communicator_t", sizeof(ompi_communicator_t)},
    Structure{"ompi_datatype_t", sizeof(ompi_datatype_t)},
    Structure{"ompi_group_t", sizeof(ompi_group_t)},
    Structure{"ompi_message_t", sizeof(ompi_message_t)},
    Structure{"ompi_win_t", sizeof(ompi_win_t)},
    Structure{"mca_pml_base_request_t", sizeof(mca_pml_base_request_t)},
    Structure{"mca_coll_base_module_t", sizeof(mca_coll_base_module_t), coll_module_growth}};

// Such as "Open MPI v5.0.7".
std::string running_release()
{
    std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
    int length = 0;
    PMPI_Get_library_version(text.data(), &length);
    const std::string_view all{text.data()};
    return std::string{all.substr(0, all.find(','))};
}

} // namespace

std::string misfit()
{
    const std::string series = "Open MPI v" + std::to_string(OMPI_MAJOR_VERSION) + "." +
                               std::to_string(OMPI_MINOR_VERSION) + ".";
    const std::string running = running_release();
    std::string contrast = "they were built for " + series + std::to_string(OMPI_RELEASE_VERSION) +
                           ", and this is " + running;
    if (!running.starts_with(series))
        return contrast;
    for (const Structure& structure : structures) {
        if (!structure.fits())
            return contrast + ", whose " + structure.name + " is different";
    }
    if (OMPI_MAJOR_VERSION < 5 && is_flag_set("opal_cuda_support"))
        return "they cannot tell device memory in Open MPI 4.1, and opal_cuda_support is on";
    return {};
}

} // namespace weft::ompi
