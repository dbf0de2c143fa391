#include "endpoint.h"

#include <rdma/fi_cm.h>

namespace weft::bench {
namespace {

// MPI libraries keep a protocol flag in the tag, which every receive ignores. No tag sets this one.
constexpr Tag protocol_bit = Tag{1} << 24;

constexpr std::size_t max_name_bytes = 1024;

// Under FI_MR_PROV_KEY the provider ignores these, and chooses its own.
constexpr std::uint64_t arena_key = 0;
constexpr std::uint64_t exposed_key = 1;

std::uint64_t start_of(const Arena& arena)
{
    return reinterpret_cast<std::uintptr_t>(arena.memory().data());
}

} // namespace

template <typename Object, typename Open>
Endpoint::Owned<Object> Endpoint::open(const char* action, Open open_into)
{
    Object* object = nullptr;
    check(open_into(&object), action);
    return Owned<Object>(object);
}

Endpoint::Endpoint(Info info, const Setup& setup)
    : info_(std::move(info)), arena_(setup.memory_bytes), inject_size_(info_->tx_attr->inject_size),
      tagged_(setup.matching != Matching::untagged),
      ignore_(setup.matching == Matching::masked ? protocol_bit : 0)
{
    fi_av_attr av_attr{};
    av_attr.type = info_->domain_attr->av_type;
    fi_cq_attr cq_attr{};
    cq_attr.format = FI_CQ_FORMAT_TAGGED;
    cq_attr.size = 2 * max_window;

    fabric_ = open<fid_fabric>("open the fabric", [&](auto** fabric) {
        return fi_fabric(info_->fabric_attr, fabric, nullptr);
    });
    domain_ = open<fid_domain>("open the domain", [&](auto** domain) {
        return fi_domain(fabric_.get(), info_.get(), domain, nullptr);
    });
    av_ = open<fid_av>("open an address vector",
                       [&](auto** av) { return fi_av_open(domain_.get(), &av_attr, av, nullptr); });
    cq_ = open<fid_cq>("open a completion queue",
                       [&](auto** cq) { return fi_cq_open(domain_.get(), &cq_attr, cq, nullptr); });
    ep_ = open<fid_ep>("open an endpoint", [&](auto** ep) {
        return fi_endpoint(domain_.get(), info_.get(), ep, nullptr);
    });
    check(fi_ep_bind(ep_.get(), &av_->fid, 0), "bind the address vector");
    check(fi_ep_bind(ep_.get(), &cq_->fid, FI_TRANSMIT | FI_RECV), "bind the completion queue");
    check(fi_enable(ep_.get()), "enable the endpoint");
    if (info_->domain_attr->mr_mode & FI_MR_LOCAL) {
        mr_ = register_memory(arena_, FI_SEND | FI_RECV, arena_key);
        descs_.fill(fi_mr_desc(mr_.get()));
    }
}

Endpoint::Owned<fid_mr> Endpoint::register_memory(const Arena& arena, std::uint64_t rights,
                                                  std::uint64_t key)
{
    const std::span<std::byte> memory = arena.memory();
    auto region = open<fid_mr>("register the buffers", [&](auto** mr) {
        return fi_mr_reg(domain_.get(), memory.data(), memory.size(), rights, 0, key, 0, mr,
                         nullptr);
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
    exposed_mr_ = register_memory(*exposed_, FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE,
                                  exposed_key);
    if (mode & FI_MR_LOCAL)
        exposed_descs_.fill(fi_mr_desc(exposed_mr_.get()));
    return {.offered = true,
            .address = name(),
            .key = fi_mr_key(exposed_mr_.get()),
            .start = mode & FI_MR_VIRT_ADDR ? start_of(*exposed_) : 0};
}

void Endpoint::reach(const Access& partner)
{
    insert_partner(partner.address);
    partner_key_ = partner.key;
    distance_to_twin_ = partner.start - start_of(*exposed_);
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
    check(fi_getname(&ep_->fid, name.data(), &length), "read the endpoint's name");
    name.resize(length);
    return name;
}

Identity Endpoint::identity() const
{
    return {.provider = info_->fabric_attr->prov_name,
            .domain = domain_name(*info_),
            .inject_size = inject_size_,
            .address = name()};
}

void Endpoint::meet(const Identity& partner)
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
    const int inserted = fi_av_insert(av_.get(), padded.data(), 1, &partner_, 0, nullptr);
    if (inserted != 1)
        throw_error(inserted < 0 ? inserted : -FI_EADDRNOTAVAIL, "insert the partner's address");
}

void Endpoint::check(int result, const char* action)
{
    if (result != 0)
        throw_error(result, action);
}

void Endpoint::throw_error(ssize_t result, const char* action)
{
    throw Failure(std::string("cannot ") + action + ": " + fi_strerror(static_cast<int>(-result)));
}

void Endpoint::throw_wrong_length(const Transfer& transfer)
{
    throw Failure(Status::corrupt, "a message of " + std::to_string(transfer.length) +
                                       " bytes arrived with " +
                                       std::to_string(transfer.completed_length));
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
