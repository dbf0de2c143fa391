#include "endpoint.h"

#include <rdma/fi_cm.h>

namespace weft::bench {
namespace {

// MPI libraries keep a protocol flag in the tag, which every receive ignores. No tag sets this one.
constexpr Tag protocol_bit = Tag{1} << 24;

constexpr std::size_t max_name_bytes = 1024;

// Under FI_MR_PROV_KEY the provider ignores these, and chooses its own.
constexpr std::uint64_t exposed_key = 1;
constexpr std::uint64_t first_arena_key = 2;

std::uint64_t start_of(const Arena& arena)
{
    return reinterpret_cast<std::uintptr_t>(arena.as_given(arena.memory()).data());
}

} // namespace

Endpoint::Endpoint(std::shared_ptr<Domain> domain, const Setup& setup, int index)
    : arena_(setup.memory_bytes), domain_(std::move(domain)), info_(domain_->info.get()),
      index_(index), inject_size_(setup.on_device ? 0 : info_->tx_attr->inject_size),
      tagged_(setup.matching != Matching::untagged),
      ignore_(setup.matching == Matching::masked ? protocol_bit : 0)
{
    fi_cq_attr cq_attr{};
    cq_attr.format = FI_CQ_FORMAT_TAGGED;
    cq_attr.size = 2 * max_window;
    cq_ = open<fid_cq>("open a completion queue", [&](auto** cq) {
        return fi_cq_open(domain_->domain.get(), &cq_attr, cq, nullptr);
    });
    if (domain_->scalable)
        open_contexts();
    else
        open_endpoint();
    if (setup.on_device)
        arena_.move_to_device();
    if (setup.on_device || (info_->domain_attr->mr_mode & FI_MR_LOCAL)) {
        mr_ = register_memory(arena_, FI_SEND | FI_RECV, first_arena_key + index);
        descs_.fill(fi_mr_desc(mr_.get()));
    }
}

void Endpoint::open_endpoint()
{
    ep_ = open<fid_ep>("open an endpoint", [&](auto** ep) {
        return fi_endpoint(domain_->domain.get(), info_, ep, nullptr);
    });
    receiver_ = ep_.get();
    check(fi_ep_bind(ep_.get(), &domain_->av->fid, 0), "bind the address vector");
    check(fi_ep_bind(ep_.get(), &cq_->fid, FI_TRANSMIT | FI_RECV), "bind the completion queue");
    if (info_->caps & FI_COLLECTIVE) {
        fi_eq_attr attributes{};
        eq_ = open<fid_eq>("open an event queue", [&](auto** eq) {
            return fi_eq_open(domain_->fabric.get(), &attributes, eq, nullptr);
        });
        check(fi_ep_bind(ep_.get(), &eq_->fid, 0), "bind the event queue");
    }
    check(fi_enable(ep_.get()), "enable the endpoint");
}

void Endpoint::open_contexts()
{
    fid_ep* scalable = domain_->scalable.get();
    ep_ = open<fid_ep>("open a transmit context", [&](auto** context) {
        return fi_tx_context(scalable, index_, nullptr, context, nullptr);
    });
    receive_context_ = open<fid_ep>("open a receive context", [&](auto** context) {
        return fi_rx_context(scalable, index_, nullptr, context, nullptr);
    });
    receiver_ = receive_context_.get();
    check(fi_ep_bind(ep_.get(), &cq_->fid, FI_TRANSMIT), "bind the completion queue");
    check(fi_ep_bind(receiver_, &cq_->fid, FI_RECV), "bind the completion queue");
    check(fi_enable(ep_.get()), "enable a transmit context");
    check(fi_enable(receiver_), "enable a receive context");
}

Owned<fid_mr> Endpoint::register_memory(const Arena& arena, std::uint64_t rights, std::uint64_t key)
{
    const std::span<std::byte> memory = arena.as_given(arena.memory());
    const iovec piece{memory.data(), memory.size()};
    fi_mr_attr attributes{};
    attributes.mr_iov = &piece;
    attributes.iov_count = 1;
    attributes.access = rights;
    attributes.requested_key = key;
    attributes.iface = arena.is_on_device() ? FI_HMEM_CUDA : FI_HMEM_SYSTEM;
    auto region = open<fid_mr>("register the buffers", [&](auto** mr) {
        return fi_mr_regattr(domain_->domain.get(), &attributes,
                             arena.is_on_device() ? FI_HMEM_DEVICE_ONLY : 0, mr);
    });
    if (info_->domain_attr->mr_mode & FI_MR_ENDPOINT) {
        check(fi_mr_bind(region.get(), &ep_->fid, 0), "bind the buffers to the endpoint");
        check(fi_mr_enable(region.get()), "enable the buffers");
    }
    return region;
}

Access Endpoint::expose(std::size_t bytes)
{
    const int mode = info_->domain_attr->mr_mode;
    exposed_ = std::make_unique<Arena>(bytes);
    if (arena_.is_on_device())
        exposed_->move_to_device();
    exposed_mr_ = register_memory(*exposed_, FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE,
                                  exposed_key);
    if (arena_.is_on_device() || (mode & FI_MR_LOCAL))
        exposed_descs_.fill(fi_mr_desc(exposed_mr_.get()));
    return {.offered = true,
            .address = name(),
            .key = fi_mr_key(exposed_mr_.get()),
            .start = mode & FI_MR_VIRT_ADDR ? start_of(*exposed_) : 0};
}

void Endpoint::import_access(const Access& partner)
{
    insert_partner(partner.address);
    partner_key_ = partner.key;
    if (exposed_)
        remote_offset_ = partner.start - start_of(*exposed_);
}

bool Endpoint::can_fetch_add() const
{
    std::size_t most = 0;
    return fi_fetch_atomicvalid(ep_.get(), FI_UINT64, FI_SUM, &most) == 0 && most > 0;
}

std::string Endpoint::name() const
{
    std::string name(max_name_bytes, '\0');
    std::size_t length = name.size();
    fid_ep& owner = domain_->scalable ? *domain_->scalable : *ep_;
    check(fi_getname(&owner.fid, name.data(), &length), "read the endpoint's name");
    name.resize(length);
    return name;
}

Identity Endpoint::identity() const
{
    return {.provider = info_->fabric_attr->prov_name,
            .domain = domain_name(*info_),
            .inject_size = inject_size_,
            .address = name(),
            .device = arena_.is_on_device() ? DeviceMemory::device_name() : ""};
}

void Endpoint::connect(const Identity& partner)
{
    const Identity own = identity();
    if (partner.provider != own.provider)
        throw Failure(Status::unavailable,
                      "this side has " + own.provider + ", but its partner " + partner.provider);
    insert_partner(partner.address);
}

void Endpoint::insert_partner(const std::string& address)
{
    const std::size_t own_size = name().size();
    if (info_->addr_format != FI_ADDR_STR && address.size() != own_size)
        throw Failure("the partner's address has " + std::to_string(address.size()) +
                      " bytes, but this side's " + std::to_string(own_size));

    // fi_av_insert takes no length. The padding ends a string, and covers a provider that reads
    // as much as its longest address.
    const std::string padded = address + std::string(max_name_bytes, '\0');
    const int inserted = fi_av_insert(domain_->av.get(), padded.data(), 1, &partner_, 0, nullptr);
    if (inserted != 1)
        throw_error(inserted < 0 ? inserted : -FI_EADDRNOTAVAIL, "insert the partner's address");
    if (domain_->scalable)
        partner_ = fi_rx_addr(partner_, index_, context_bits);
}

void Endpoint::throw_queue_error(ssize_t result) const
{
    fi_cq_err_entry entry{};
    if (result != -FI_EAVAIL || fi_cq_readerr(cq_.get(), &entry, 0) != 1)
        throw_error(result, "read the completion queue");
    std::array<char, 512> buffer{};
    const char* detail =
        fi_cq_strerror(cq_.get(), entry.prov_errno, entry.err_data, buffer.data(), buffer.size());
    throw Failure(std::string("a transfer failed: ") + fi_strerror(entry.err) +
                  (detail ? std::string(" (") + detail + ')' : ""));
}

} // namespace weft::bench
