#include "api/av/address_vector.h"

#include <climits>

#include "api/av/address_range.h"
#include "api/av/address_set.h"
#include "base/log.h"
#include "base/parameters.h"

namespace weft {
namespace {

// Each batch costs one visit to every endpoint.
constexpr std::size_t batch_size = 1024;
constexpr unsigned most_context_bits = 32;

// With the three calls that libfabric 1.20 added at the end.
struct VectorOps : fi_ops_av {
#if FI_MAJOR_VERSION == 1 && FI_MINOR_VERSION < 20
    int (*insert_auth_key)(fid_av*, const void*, std::size_t, fi_addr_t*, std::uint64_t);
    int (*lookup_auth_key)(fid_av*, fi_addr_t, void*, std::size_t*);
    int (*set_user_id)(fid_av*, fi_addr_t, fi_addr_t, std::uint64_t);
#endif
};

std::optional<AddressStore::Sharing> sharing_of(const fi_av_attr& attributes)
{
    if (!attributes.name)
        return std::nullopt;
    return AddressStore::Sharing{attributes.name, attributes.count, !(attributes.flags & FI_READ),
                                 current_settings().timeout};
}

int open_set(fid_av* handle, fi_av_set_attr* attributes, fid_av_set** set, void* context)
{
    constexpr std::uint64_t kinds = FI_BARRIER_SET | FI_BROADCAST_SET | FI_ALLTOALL_SET |
                                    FI_ALLREDUCE_SET | FI_ALLGATHER_SET | FI_REDUCE_SCATTER_SET |
                                    FI_REDUCE_SET | FI_SCATTER_SET | FI_GATHER_SET;
    if (!attributes || !set || (attributes->comm_key_size > 0 && !attributes->comm_key))
        return -FI_EINVAL;
    if (attributes->flags & ~(kinds | FI_UNIVERSE))
        return -FI_EBADFLAGS;
    AddressVector& vector = AddressVector::of(handle);
    *set = new AddressSet{vector, vector.table(), *attributes, context};
    return 0;
}

} // namespace

AddressVector::AddressVector(Domain& domain, const fi_av_attr& attributes, void* context)
    : Object(FI_CLASS_AV, context), domain_(domain), flags_(attributes.flags),
      context_bits_(attributes.rx_ctx_bits),
      table_(sharing_of(attributes), attributes.flags & FI_AV_USER_ID)
{
    static constinit VectorOps vector_ops = [] {
        VectorOps table{};
        table.size = sizeof table;
        table.insert = method<&AddressVector::insert>;
        table.insertsvc = method<&AddressVector::insert_service>;
        table.insertsym = method<&AddressVector::insert_range>;
        table.remove = method<&AddressVector::remove>;
        table.lookup = method<&AddressVector::lookup>;
        table.straddr = method<&AddressVector::print>;
        table.av_set = entry<open_set>;
        table.insert_auth_key = not_implemented;
        table.lookup_auth_key = not_implemented;
        table.set_user_id = method<&AddressVector::set_user_id>;
        return table;
    }();
    ops = &vector_ops;
    if (flags_ & FI_EVENT)
        work_queue_.emplace("weft-insert");
}

int AddressVector::open(fid_domain* domain, fi_av_attr* attributes, fid_av** vector, void* context)
{
    if (!attributes || !vector || load<unsigned>(&attributes->type) > FI_AV_TABLE)
        return -FI_EINVAL;
    if (attributes->flags & ~(FI_SYMMETRIC | FI_EVENT | FI_READ | FI_AV_USER_ID))
        return -FI_EBADFLAGS;
    if ((attributes->flags & FI_READ) && !attributes->name)
        throw Error(FI_EINVAL, "an address vector that is only read needs a name");
    if (static_cast<unsigned>(attributes->rx_ctx_bits) > most_context_bits)
        throw Error(FI_EINVAL, "rx_ctx_bits must be from 0 to ", most_context_bits);
    *vector = new AddressVector{Domain::of(domain), *attributes, context};
    if (attributes->type == FI_AV_UNSPEC)
        attributes->type = FI_AV_TABLE;
    // Addresses are indexes, the same in every process. Some programs read the first from here.
    static constinit const fi_addr_t first_address = 0;
    if (attributes->name && !attributes->map_addr)
        attributes->map_addr = const_cast<fi_addr_t*>(&first_address);
    return 0;
}

// ---- Inserting

int AddressVector::submit(Insertion insertion)
{
    const std::uint64_t flags = insertion.flags;
    if (flags & ~(FI_MORE | FI_AV_USER_ID | (work_queue_ ? 0 : FI_SYNC_ERR)))
        return -FI_EBADFLAGS;
    if (((flags & FI_SYNC_ERR) && !insertion.context) ||
        ((flags & FI_AV_USER_ID) && !insertion.addresses))
        return -FI_EINVAL;
    check_is_writable();
    if (!work_queue_)
        return insert_now(insertion);
    if (!events_)
        return -FI_ENOEQ;
    work_queue_->add([this, insertion = std::move(insertion)] {
        (*events_)->post(FI_AV_COMPLETE, {&fid, insertion.context,
                                          static_cast<std::uint64_t>(insert_now(insertion))});
    });
    return 0;
}

// Returns how many were inserted. A synchronous call that inserts none returns the error instead.
int AddressVector::insert_now(const Insertion& insertion)
{
    std::vector<AddressTable::Entry> batch;
    int inserted = 0;
    int failure = 0;
    for (std::size_t start = 0; start < insertion.count; start += batch.size()) {
        batch.assign(std::min(batch_size, insertion.count - start), {});
        try {
            for (std::size_t i = 0; i < batch.size() && failure == 0; ++i) {
                if (is_closing_) // fi_close waits for this, and looking up a name can take long.
                    return inserted;
                batch[i].name = insertion.name_at(start + i);
                if (insertion.flags & FI_AV_USER_ID)
                    batch[i].user_id = insertion.addresses[start + i];
            }
            table_.insert(batch);
        } catch (...) {
            failure = -code_of_exception();
        }
        for (Worker* worker : workers_.hold())
            worker->on_inserted(batch);
        for (std::size_t i = 0; i < batch.size(); ++i) {
            const bool is_in = batch[i].address != FI_ADDR_NOTAVAIL;
            const int cause = failure != 0 ? failure : FI_EINVAL;
            report(insertion, start + i, batch[i].address, is_in ? 0 : cause);
            inserted += is_in ? 1 : 0;
        }
    }
    return inserted == 0 && !work_queue_ ? -failure : inserted;
}

void AddressVector::report(const Insertion& insertion, std::size_t index, fi_addr_t address,
                           int error)
{
    if (insertion.addresses)
        insertion.addresses[index] = address;
    if (insertion.flags & FI_SYNC_ERR)
        static_cast<int*>(insertion.context)[index] = error;
    if (error == 0 || (error != FI_EINVAL && !work_queue_))
        return;
    const std::string text =
        concat("address ", index, " of ", insertion.count,
               error == FI_EINVAL ? " is not the name of a weft endpoint" : " finds no room");
    log::warn(text);
    if (work_queue_)
        (*events_)->fail({&fid, insertion.context, index}, error, text);
}

int AddressVector::insert(const void* names, std::size_t count, fi_addr_t* addresses,
                          std::uint64_t flags, void* context)
{
    if ((!names && count > 0) || count > INT_MAX)
        return -FI_EINVAL;
    const AddressFormat format = domain_->address_format();
    const auto* first = static_cast<const std::byte*>(names);
    std::shared_ptr<std::vector<std::byte>> copy;
    if (work_queue_) {
        copy = std::make_shared<std::vector<std::byte>>(first, first + count * format.size());
        first = copy->data();
    }
    const auto name_at = [format, first, copy](std::size_t index) {
        return format.decode(first + index * format.size()).value_or(Name{.host = {}});
    };
    return submit({count, name_at, addresses, flags, context});
}

int AddressVector::insert_service(const char* node, const char* service, fi_addr_t* address,
                                  std::uint64_t flags, void* context)
{
    return insert_range(node, 1, service, 1, address, flags, context);
}

int AddressVector::insert_range(const char* node, std::size_t node_count, const char* service,
                                std::size_t service_count, fi_addr_t* addresses,
                                std::uint64_t flags, void* context)
{
    AddressRange range{node, node_count, service, service_count,
                       domain_->address_format().family()};
    return submit({range.size(), [range](std::size_t index) mutable { return range[index]; },
                   addresses, flags, context});
}

// ---- The other calls

int AddressVector::remove(fi_addr_t* addresses, std::size_t count, std::uint64_t flags)
{
    if (flags != 0)
        return -FI_EBADFLAGS;
    if (!addresses && count > 0)
        return -FI_EINVAL;
    check_is_writable();
    std::vector<AddressTable::Entry> batch;
    batch.reserve(std::min(batch_size, count));
    int result = 0;
    for (std::size_t start = 0; start < count; start += batch_size, batch.clear()) {
        // First, so that an insertion at one of these addresses tells the endpoints after this.
        const auto workers = workers_.hold();
        for (const fi_addr_t address :
             std::span{addresses + start, std::min(batch_size, count - start)}) {
            if (const std::optional<Name> name = table_.remove(address))
                batch.push_back({*name, address});
            else
                result = -FI_EINVAL;
        }
        for (Worker* worker : workers)
            worker->on_removed(batch);
    }
    return result;
}

int AddressVector::set_user_id(fi_addr_t address, fi_addr_t user_id, std::uint64_t flags)
{
    if (flags != 0)
        return -FI_EBADFLAGS;
    if (!table_.set_user_id(address, user_id))
        return -FI_EINVAL;
    for (Worker* worker : workers_.hold())
        worker->on_renamed(address);
    return 0;
}

int AddressVector::lookup(fi_addr_t address, void* name, std::size_t* size)
{
    const std::optional<Name> found = table_.lookup(address);
    if (!found || !size || (!name && *size > 0))
        return -FI_EINVAL;
    *size = domain_->address_format().encode(*found, {static_cast<std::byte*>(name), *size});
    return 0;
}

const char* AddressVector::print(const void* name, char* buffer, std::size_t* size) const
{
    if (!name || !size)
        return nullptr;
    const std::optional<Name> decoded = domain_->address_format().decode(name);
    const std::string text = decoded ? decoded->text() : "not a weft address";
    copy_text(text, buffer, buffer ? *size : 0);
    *size = text.size() + 1;
    return buffer;
}

} // namespace weft
