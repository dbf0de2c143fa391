#include "api/memory_region.h"

#include "api/descriptor.h"
#include "api/ep/scalable_endpoint.h"
#include "mem/registered_memory.h"

namespace weft {
namespace {

BufferView measure(const fi_mr_attr& attributes)
{
    if (attributes.iov_count > iov_limit || (attributes.iov_count > 0 && !attributes.mr_iov))
        throw Error(FI_EINVAL, "a region is a list of up to ", iov_limit, " iovecs (mr_iov_limit)");
    BufferView memory{{attributes.mr_iov, attributes.iov_count}, 0};
    for (const iovec& piece : memory.pieces) {
        if (piece.iov_len > UINTPTR_MAX - reinterpret_cast<std::uintptr_t>(piece.iov_base) ||
            __builtin_add_overflow(memory.size, piece.iov_len, &memory.size))
            throw Error(FI_EINVAL, "a region cannot reach past the end of the address space");
    }
    return memory;
}

std::uint64_t base_of(BufferView memory, const Domain& domain)
{
    return domain.uses_virtual_addresses() && !memory.pieces.empty()
               ? reinterpret_cast<std::uintptr_t>(memory.pieces.front().iov_base)
               : 0;
}

std::string name_of_interface(unsigned interface)
{
    static constexpr std::array names{"SYSTEM", "CUDA", "ROCR", "ZE", "NEURON", "SYNAPSEAI"};
    return interface < names.size() ? concat("FI_HMEM_", names[interface])
                                    : concat("the interface ", interface);
}

// Null for the host's memory. The driver decides, since programs label pinned memory as a device's,
// and fi_mr_reg has no label at all.
std::shared_ptr<device::Device> device_of(BufferView memory, const fi_mr_attr& attributes,
                                          const Domain& domain)
{
    device::DeviceTable* devices = domain.devices();
    if (!devices)
        return nullptr;
    const auto interface = load<unsigned>(&attributes.iface);
    if (interface != FI_HMEM_SYSTEM && interface != FI_HMEM_CUDA)
        throw Error(FI_EOPNOTSUPP, "weft cannot handle memory of ", name_of_interface(interface));

    std::optional<std::shared_ptr<device::Device>> found;
    for (const iovec& piece : memory.pieces) {
        if (piece.iov_len == 0)
            continue;
        const auto* first = static_cast<const std::byte*>(piece.iov_base);
        const auto is_known = [&](const std::byte* address) {
            return devices->driver().allocation_at(address).has_value();
        };
        if (interface == FI_HMEM_CUDA &&
            !(is_known(first) && is_known(first + piece.iov_len - 1))) {
            throw Error(FI_EINVAL, "CUDA has not allocated the ", piece.iov_len, " bytes at 0x",
                        hex(reinterpret_cast<std::uintptr_t>(first)));
        }
        std::shared_ptr<device::Device> device = devices->device_at(first);
        if (found && *found != device)
            throw Error(FI_EINVAL, "a region must lie on the host, or in one context of a device");
        found = std::move(device);
    }
    return found.value_or(nullptr);
}

class MemoryRegion : public Object<MemoryRegion, fid_mr> {
public:
    MemoryRegion(Domain& domain, BufferView memory, const fi_mr_attr& attributes)
        : Object(FI_CLASS_MR, attributes.context), domain_(domain),
          region_(memory, base_of(memory, domain), attributes.access & attr::remote_access,
                  device_of(memory, attributes, domain)),
          registered_(region_.device() ? BufferView{} : memory)
    {
        mem_desc = &descriptor_;
        key = domain.choose_key(attributes.requested_key);
        // Programs give one key to all their local buffers, and no peer has a use for those.
        if (region_.rights() == 0)
            return;
        if (key == FI_KEY_NOTAVAIL)
            throw Error(FI_EKEYREJECTED, "a region cannot have the key FI_KEY_NOTAVAIL");
        is_listed_ = domain.regions().add(key, region_);
        if (!is_listed_)
            throw Error(FI_ENOKEY, "another region has the key 0x", hex(key));
    }

    int bind(struct fid& other, std::uint64_t flags)
    {
        // A region serves every endpoint of its domain as it is.
        if (Endpoint::is_one(&other))
            return &Endpoint::of(&other).domain() == &*domain_ ? 0 : -FI_EDOMAIN;
        if (ScalableEndpoint::is_one(&other))
            return &ScalableEndpoint::of(&other).domain() == &*domain_ ? 0 : -FI_EDOMAIN;
        if (!EventCounter::is_one(&other))
            return -FI_EINVAL;
        EventCounter& counter = EventCounter::of(&other);
        if (&counter.domain() != &*domain_)
            return -FI_EDOMAIN;
        if (flags == 0 || (flags & ~attr::remote_access))
            return -FI_EBADFLAGS;
        if (((flags & FI_REMOTE_READ) && read_counter_) ||
            ((flags & FI_REMOTE_WRITE) && write_counter_))
            return -FI_EINVAL;

        if (flags & FI_REMOTE_READ)
            region_.read_counter = read_counter_.emplace(counter)->value().get();
        if (flags & FI_REMOTE_WRITE)
            region_.write_counter = write_counter_.emplace(counter)->value().get();
        counter.drive_whole_domain();
        // The counter would not hear of direct accesses.
        withdraw_from_adapters(StartedAccesses::end);
        return 0;
    }

    int control(int command, void* argument)
    {
        switch (command) {
        case FI_ENABLE: // It starts out enabled.
            return 0;
        case FI_REFRESH: // Its pages have changed.
            registered_.refresh();
            withdraw_from_adapters(StartedAccesses::finish);
            return 0;
        case FI_GET_RAW_MR:
            return argument ? describe_raw(*static_cast<struct fi_mr_raw_attr*>(argument))
                            : -FI_EINVAL;
        default:
            return -FI_ENOSYS;
        }
    }

    // Afterwards no peer's operation touches the memory. If this fails, it can be called again.
    void prepare_to_close()
    {
        if (std::exchange(is_listed_, false))
            targets_ = domain_->regions().remove(key);
        if (targets_.empty())
            return;
        for (DataPath* data_path : domain_->data_paths().hold()) {
            Target& target = data_path->engine().target();
            if (std::ranges::count(targets_, &target) == 0)
                continue;
            const ProgressLock::Guest guest{data_path->lock()};
            data_path->withdraw(key, StartedAccesses::end);
            target.revoke(key, region_);
            data_path->poll_set().send_answers();
        }
    }

private:
    void withdraw_from_adapters(StartedAccesses started) const
    {
        for (DataPath* data_path : domain_->data_paths().hold()) {
            if (region_.rights() != 0 && data_path->links().has_direct_paths()) {
                const ProgressLock::Guest guest{data_path->lock()};
                data_path->withdraw(key, started);
            }
        }
    }

    int describe_raw(const struct fi_mr_raw_attr& raw) const
    {
        if (!raw.key_size)
            return -FI_EINVAL;
        if (std::exchange(*raw.key_size, sizeof key) < sizeof key)
            return -FI_ETOOSMALL;
        if (!raw.raw_key || !raw.base_addr)
            return -FI_EINVAL;
        std::memcpy(raw.raw_key, &key, sizeof key);
        *raw.base_addr = region_.base();
        return 0;
    }

    Use<Domain> domain_;
    Region region_;
    Descriptor descriptor_{region_};
    RegisteredMemory registered_;
    bool is_listed_ = false;             // in the domain's table
    std::vector<const Target*> targets_; // that still use it, during a close
    std::optional<Use<EventCounter>> read_counter_;
    std::optional<Use<EventCounter>> write_counter_;
};

int register_region(fid_t domain, const fi_mr_attr* attributes, std::uint64_t flags,
                    fid_mr** region)
{
    // First, because FI_MR_DMABUF changes what the attributes point to.
    Domain& owner = Domain::of(domain);
    if (owner.devices() && (flags & compat::mr_dmabuf))
        throw Error(FI_EBADFLAGS, "weft cannot handle memory that is given by FI_MR_DMABUF");
    if (flags & ~(FI_RMA_EVENT | (owner.devices() ? FI_HMEM_DEVICE_ONLY | FI_HMEM_HOST_ALLOC : 0)))
        return -FI_EBADFLAGS;
    if (!attributes || !region)
        return -FI_EINVAL;
    if (attributes->offset != 0)
        throw Error(FI_EINVAL, "a region's offset must be 0");
    // Before libfabric 1.5 the struct ended at the context.
    if (owner.api_version() >= FI_VERSION(1, 5) && attributes->auth_key_size != 0)
        throw Error(FI_EINVAL, "a region cannot have an auth_key");
    *region = new MemoryRegion{owner, measure(*attributes), *attributes};
    // Registering does not wait for anything, so its event follows at once.
    if (EventQueue* events = owner.registration_events())
        events->post(FI_MR_COMPLETE, {&(*region)->fid, attributes->context, 0});
    return 0;
}

int register_iov(fid_t domain, const iovec* iov, std::size_t count, std::uint64_t access,
                 std::uint64_t offset, std::uint64_t key, std::uint64_t flags, fid_mr** region,
                 void* context)
{
    fi_mr_attr attributes{};
    attributes.mr_iov = iov;
    attributes.iov_count = count;
    attributes.access = access;
    attributes.offset = offset;
    attributes.requested_key = key;
    attributes.context = context;
    return register_region(domain, &attributes, flags, region);
}

int register_buffer(fid_t domain, const void* buffer, std::size_t size, std::uint64_t access,
                    std::uint64_t offset, std::uint64_t key, std::uint64_t flags, fid_mr** region,
                    void* context)
{
    const iovec iov{const_cast<void*>(buffer), size};
    return register_iov(domain, &iov, 1, access, offset, key, flags, region, context);
}

} // namespace

constinit fi_ops_mr registration_ops{sizeof(fi_ops_mr), entry<register_buffer>, entry<register_iov>,
                                     entry<register_region>};

int map_raw_key(const struct fi_mr_map_raw& raw)
{
    if (!raw.raw_key || !raw.key || raw.key_size != sizeof *raw.key)
        return -FI_EINVAL;
    *raw.key = load<std::uint64_t>(raw.raw_key);
    return 0;
}

} // namespace weft
