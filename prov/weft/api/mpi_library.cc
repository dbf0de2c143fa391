#include "api/mpi_library.h"

#include <dlfcn.h>
#include <link.h>
#include <rdma/providers/fi_prov.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

#include "api/attributes.h"
#include "base/configuration.h"
#include "base/log.h"
#include "base/os/fork_handler.h"
#include "base/text.h"

namespace weft {
namespace {

class MpiLibrary {
public:
    // Looks through every loaded object, since Python and others load theirs privately.
    MpiLibrary()
    {
        for (const std::string& path : loaded_objects()) {
            handle_.reset(dlopen(path.empty() ? nullptr : path.c_str(), RTLD_LAZY | RTLD_NOLOAD));
            if (!symbol<void>("PMPI_Init"))
                continue;
            is_loaded_ = true;
            is_intel_ |= symbol<void>("I_MPI_PW_Sched_yield") != nullptr;
            // A translator between ABIs has MPI's symbols too, and may come before Open MPI.
            if (symbol<void>("mca_base_var_find_by_name"))
                return;
        }
        handle_.reset();
    }

    // The program is not to find these searches in dlerror().
    ~MpiLibrary() { dlerror(); }

    // Whether the call may be that of an MPI job. A library that is linked statically shows no
    // symbol: MPICH's first call then has version 0, and Open MPI's have hints and a launcher.
    bool may_be_caller(std::uint32_t version, const fi_info* hints) const
    {
        return is_loaded_ || version == 0 ||
               (hints && (std::getenv("PMIX_RANK") || std::getenv("PMI_RANK")));
    }

    // Whether the user has named weft in a way of libfabric's or an MPI's.
    bool has_chosen_weft(const fi_info& hints) const
    {
        char* filter = nullptr;
        fi_param_get(nullptr, "provider", &filter);
        const std::array<const char*, 8> choices{
            filter,
            hints.fabric_attr ? hints.fabric_attr->prov_name : nullptr,
            hints.fabric_attr ? hints.fabric_attr->name : nullptr,
            hints.domain_attr ? hints.domain_attr->name : nullptr,
            open_mpi_text("opal_common_ofi_provider_include"),
            open_mpi_text("mtl_ofi_provider_include"),
            std::getenv("I_MPI_OFI_PROVIDER"),
            std::getenv("MPIR_CVAR_OFI_USE_PROVIDER")};
        return std::ranges::any_of(choices, names_weft);
    }

    // These are the hints of Open MPI's ofi btl, in 4.1 and in 5.
    static bool is_one_sided_btl(const fi_info& hints)
    {
        return (hints.caps & ~FI_MSG) == (FI_RMA | FI_ATOMIC) &&
               hints.mode == (FI_CONTEXT | FI_CONTEXT2) && hints.tx_attr &&
               hints.tx_attr->iov_limit == 1 && hints.rx_attr && hints.rx_attr->iov_limit == 1;
    }

    // The btl passes every integer as unsigned, which spoils MPI_MIN and MPI_MAX. With this
    // parameter off, Open MPI computes them itself and uses compare-and-swap. It reads it as each
    // window is made. False if the btl stays unsafe: that of 4.1 also crashes in its swaps.
    bool guard_accumulates(std::uint32_t version) const
    {
        if (version < FI_VERSION(1, 9)) // 4.1 asks for 1.5.
            return false;
        // mca_base_var_set_value would refuse, since it is not registered as settable.
        if (bool* is_on = open_mpi_storage<bool>("osc_rdma_acc_use_amo")) {
            *is_on = false;
            return true;
        }
        const char* given = std::getenv("OMPI_MCA_osc_rdma_acc_use_amo");
        return given && (std::string_view{given} == "false" || std::string_view{given} == "0");
    }

    // What Open MPI 4 gets wrong on any transport.
    void mend_open_mpi_4() const
    {
        const std::string release = open_mpi_release();
        if (!release.starts_with("Open MPI v4."))
            return;
        // Within a host, osc rdma crashes in 64-bit swaps on windows that osc sm can take, whose
        // priority is 100. On the others, its atomics compare unsigned integers as signed.
        replace_default("osc_rdma_priority", 50U);
        replace_default("osc_rdma_network_max_amo", 0UL);
        // Three releases compare MPI_UNSIGNED_LONG as signed in MPI_MIN and MPI_MAX.
        constexpr int unsigned_long_id = 0x30, uint64_id = 0x08;
        int* reductions = symbol<int>("ompi_op_ddt_map");
        if (reductions && sizeof(long) == 8 &&
            (release.ends_with("4.1.2") || release.ends_with("4.1.3") ||
             release.ends_with("4.1.4")))
            reductions[unsigned_long_id] = reductions[uint64_id];
    }

    bool is_intel() const { return is_intel_; }

    // A list that starts with ^ names those that are not wanted.
    static bool names_weft(const char* list)
    {
        const auto names = configuration::split_list(list && *list != '^' ? list : "");
        return std::ranges::any_of(names, [](std::string_view name) {
            return configuration::is_same_word(name, attr::provider_name);
        });
    }

private:
    static std::vector<std::string> loaded_objects()
    {
        std::vector<std::string> paths;
        const auto no_fork = ForkHandler::block_forks(); // A child would keep the loader's lock.
        dl_iterate_phdr(
            [](dl_phdr_info* object, std::size_t, void* list) {
                static_cast<std::vector<std::string>*>(list)->emplace_back(object->dlpi_name);
                return 0;
            },
            &paths);
        return paths;
    }

    template <class Type>
    Type* symbol(const char* name) const
    {
        return handle_ ? reinterpret_cast<Type*>(dlsym(handle_.get(), name)) : nullptr;
    }

    // Such as "Open MPI v4.1.4". Empty for another MPI.
    std::string open_mpi_release() const
    {
        std::string text(8192, '\0'); // the most that any MPI writes
        int length = 0;
        if (const auto get = symbol<int(char*, int*)>("PMPI_Get_library_version"))
            get(text.data(), &length);
        return text.substr(0, text.find_first_of(std::string_view{",\0", 2}));
    }

    // Where Open MPI keeps the value of a parameter. Null if it has not registered that.
    template <class Value>
    Value* open_mpi_storage(const char* name, int* source = nullptr) const
    {
        const auto find = symbol<int(const char*, int*)>("mca_base_var_find_by_name");
        const auto get = symbol<int(int, const void*, void*, void*)>("mca_base_var_get_value");
        int index = 0;
        Value* storage = nullptr;
        if (find && get && find(name, &index) == 0)
            get(index, static_cast<void*>(&storage), source, nullptr);
        return storage;
    }

    template <class Value>
    void replace_default(const char* name, Value value) const
    {
        constexpr int from_default = 0; // MCA_BASE_VAR_SOURCE_DEFAULT
        int source = from_default;
        if (auto* storage = open_mpi_storage<Value>(name, &source);
            storage && source == from_default)
            *storage = value;
    }

    // Open MPI has it from the command line, the environment or one of its files.
    const char* open_mpi_text(const char* name) const
    {
        const auto* value = open_mpi_storage<const char*>(name);
        return value ? *value : std::getenv(concat("OMPI_MCA_", name).c_str());
    }

    std::unique_ptr<void, int (*)(void*)> handle_{nullptr, dlclose}; // null unless it is Open MPI
    bool is_loaded_ = false;
    bool is_intel_ = false;
};

} // namespace

bool serves_caller(std::uint32_t version, const fi_info* hints_or_null)
{
    const fi_info hints = hints_or_null ? *hints_or_null : fi_info{};
    const MpiLibrary mpi;
    if (!mpi.may_be_caller(version, hints_or_null))
        return true;
    if (!mpi.has_chosen_weft(hints)) {
        log::info("an MPI job gets weft only by naming it, as with FI_PROVIDER=weft");
        return false;
    }
    if (MpiLibrary::is_one_sided_btl(hints) && !mpi.guard_accumulates(version)) {
        log::warn("this Open MPI's ofi btl would compute wrong values or crash, so it does not get "
                  "weft; see weft_mpi(7)");
        return false;
    }
    mpi.mend_open_mpi_4();
    return true;
}

// Given atomics and a window hint, Intel MPI corrupts its heap on an accumulate that it has to
// split. Its second call asks for all that the first has listed, and makes do with less. Were they
// left out of the first, it would give up RMA too.
std::uint64_t withheld_caps(const fi_info& hints)
{
    const bool asks_for_all = hints.caps == attr::granted_caps(fi_info{});
    return asks_for_all && MpiLibrary{}.is_intel() ? FI_ATOMIC : 0;
}

// MPICH looks the address up in hwloc, and crashes if its topology has no I/O devices. It only
// wants to choose among entries, and weft gives it one.
bool may_show_pci_address(const fi_info& hints)
{
    constexpr std::uint64_t mpich_modes = FI_CONTEXT | FI_ASYNC_IOV | FI_RX_CQ_DATA;
    return (hints.mode & ~FI_CONTEXT2) != mpich_modes;
}

} // namespace weft
