#include "link/verbs/protection_domain.h"

#include "wire/name.h"

namespace weft::verbs {
namespace {

// mlx4 chooses pages of up to 2 GiB by the real address, and takes the offset within them from the
// one that it is given. pvrdma and siw never look at that.
std::uint64_t real_address_bits_of(const ibv_device_attr& device)
{
    constexpr std::uint64_t largest_page = std::uint64_t{1} << 31;
    return device.vendor_id == vendor::vmware || device.vendor_id == vendor::siw ? UINT64_MAX
                                                                                 : largest_page - 1;
}

} // namespace

ProtectionDomain::ProtectionDomain(ibv_context& context, const ibv_device_attr& limits,
                                   bool is_iwarp)
    : domain_(made(ibv_alloc_pd(&context), "create a protection domain")),
      real_address_bits_(real_address_bits_of(limits)),
      sink_access_(IBV_ACCESS_LOCAL_WRITE | (is_iwarp ? IBV_ACCESS_REMOTE_WRITE : 0))
{
    // No attribute tells that an adapter has only relaxed ordering.
    try {
        add_control_page();
    } catch (const Error& error) {
        if (error.code() == ENOMEM)
            throw;
        is_relaxed_only_ = true;
        add_control_page();
    }

    constexpr std::size_t enough_windows = 8192;
    if (limits.device_cap_flags & (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B))
        most_windows_ = std::min<std::size_t>(enough_windows, std::max(limits.max_mw, 0) / 4);
    if (MwHandle trial = take_window())
        give_back(std::move(trial));
    else
        most_windows_ = 0;
}

std::uint64_t ProtectionDomain::secret_address(std::uintptr_t start, std::uint64_t kept_bits)
{
    return (load<std::uint64_t>(make_secret().data()) >> 2 & ~kept_bits) | (start & kept_bits);
}

Mr ProtectionDomain::try_register(Extent extent, unsigned access, std::uint64_t address) const
{
    const NoCancel no_cancel;
    access |= is_relaxed_only_ ? IBV_ACCESS_RELAXED_ORDERING : 0;
    return {
        MrHandle{ibv_reg_mr_iova2(domain_.get(), extent.address(), extent.size(), address, access)},
        extent, address};
}

Mr ProtectionDomain::register_own(Extent extent, unsigned access) const
{
    const std::string attempt =
        concat("pin ", (extent.size() + 1_KiB - 1) / 1_KiB, " KiB of buffers");
    Mr mr = try_register(extent, access,
                         access & remote_rights ? secret_address(extent.start, real_address_bits_)
                                                : extent.start);
    made(mr.get(), attempt);
    return mr;
}

void ProtectionDomain::add_control_page()
{
    free_slots_.reserve((control_pages_.size() + 1) * ControlPage::slots);
    ControlPage& page = control_pages_.emplace_back(
        [this](Extent extent, unsigned access) { return register_own(extent, access); },
        sink_access());
    for (std::size_t index = 0; index < ControlPage::slots; ++index)
        free_slots_.push_back({&page, index});
}

ControlSlot ProtectionDomain::take_slot()
{
    if (free_slots_.empty())
        add_control_page();
    const ControlSlot slot = free_slots_.back();
    free_slots_.pop_back();
    return slot;
}

MwHandle ProtectionDomain::take_window()
{
    MwHandle window;
    if (!free_windows_.empty()) {
        window = std::move(free_windows_.back());
        free_windows_.pop_back();
    } else if (windows_ < most_windows_) {
        const NoCancel no_cancel;
        free_windows_.reserve(std::bit_ceil(windows_ + 1));
        window.reset(ibv_alloc_mw(domain_.get(), IBV_MW_TYPE_2));
        windows_ += window ? 1 : 0;
    }
    return window;
}

void ProtectionDomain::give_back(MwHandle window)
{
    if (window)
        free_windows_.push_back(std::move(window));
    else
        --windows_;
}

void destroy_window(ibv_mw* window)
{
    ibv_dealloc_mw(window);
}

} // namespace weft::verbs
