// Open MPI considers only its own pmls unless it is told otherwise. It registers hooks before it
// reads that choice, in MPI_Init or an earlier MPI_T_init_thread, so this one makes it for a job
// that asks for weft. It is a library of its own, which loads into any release, so that it can also
// tell when the others do not fit.

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "fit.h"
#include "open_mpi.h"

namespace weft::ompi {
namespace {

constexpr std::string_view padding = " \t'\"";

std::string_view setting(const char* name)
{
    const char* value = std::getenv(name);
    return value ? value : "";
}

bool has_item(std::string_view list, std::string_view name)
{
    constexpr std::string_view separators = "^, \t'\"";
    while (!list.empty()) {
        const std::string_view item = list.substr(0, list.find_first_of(separators));
        if (std::ranges::equal(item, name, {},
                               [](unsigned char each) { return std::tolower(each); }))
            return true;
        list.remove_prefix(std::min(item.size() + 1, list.size()));
    }
    return false;
}

// In libfabric's lists and in Open MPI's, a leading ^ names those that are not wanted.
bool includes(std::string_view list, std::string_view name)
{
    return !list.starts_with('^') && has_item(list, name);
}

bool allows(std::string_view list, std::string_view name)
{
    return list.empty() || list.starts_with('^') != has_item(list, name);
}

bool is_first_on_host()
{
    for (const char* name : {"OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"}) {
        if (const std::string_view rank = setting(name); !rank.empty())
            return rank == "0";
    }
    return true;
}

int decline(const std::string& reason)
{
    if (is_first_on_host())
        std::fprintf(stderr, "weft: Open MPI runs without weft's components: %s\n", reason.c_str());
    return OMPI_ERR_NOT_AVAILABLE;
}

int choose_components() noexcept
try {
    // This has the choice of the command line. Version 5's mpirun copies that of a file here too.
    const std::string_view pml = setting("OMPI_MCA_pml");
    if (!includes(pml, "weft") && !includes(setting("FI_PROVIDER"), "weft"))
        return OMPI_ERR_NOT_AVAILABLE;
    if (!allows(pml, "weft")) {
        const bool is_meant =
            pml.starts_with('^') || includes(pml, "cm") || includes(setting("OMPI_MCA_btl"), "ofi");
        return is_meant ? OMPI_ERR_NOT_AVAILABLE
                        : decline("its parameter pml names another; add --mca pml weft");
    }
    if (const std::string reason = misfit(); !reason.empty())
        return decline(reason);
    setenv("OMPI_MCA_pml", "weft", 1);
    // libfabric would take them as part of a name, and hide weft.
    if (std::string names{setting("FI_PROVIDER")};
        std::erase_if(names, [](char each) { return padding.find(each) != padding.npos; }) > 0)
        setenv("FI_PROVIDER", names.c_str(), 1);
    // The other components would only cost time: each btl is polled, and the one for libfabric
    // sleeps for a second as it closes. But Open MPI spreads the news of a fault through btls.
    if (setting("OMPI_MCA_osc").empty()) {
        setenv("OMPI_MCA_osc", "weft,sm", 1);
        setenv("OMPI_MCA_btl", is_flag_set("ompi_ftmpi_enabled") ? "self,sm,tcp" : "self", 0);
    }
    return OMPI_ERR_NOT_AVAILABLE; // The work is done, and Open MPI may unload it.
} catch (const std::bad_alloc&) {
    return OMPI_ERR_OUT_OF_RESOURCE;
}

constexpr ompi_hook_base_component_t make_hook()
{
    ompi_hook_base_component_t component{};
    component.hookm_version = hook_header;
    component.hookm_version.mca_register_component_params = choose_components;
    return component;
}

} // namespace

extern "C" [[gnu::visibility(
    "default")]] constinit const ompi_hook_base_component_t mca_hook_weft_component = make_hook();

} // namespace weft::ompi
