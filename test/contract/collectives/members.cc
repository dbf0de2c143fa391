#include "members.h"

#include <algorithm>
#include <numeric>

namespace weft::test {

namespace {

Shape contiguous(std::size_t size)
{
    return {std::max<std::size_t>(size, 1), {{size > 0 ? 1U : 0U, 0}}};
}

} // namespace

const fi_weft_ops& extension()
{
    static const fi_weft_ops* const ops = [] {
        const Domain domain;
        void* opened = nullptr;
        CHECK_EQ(fi_open_ops(&domain.domain->fid, FI_WEFT_OPS_1, 0, &opened, nullptr), 0);
        return static_cast<fi_weft_ops*>(opened);
    }();
    return *ops;
}

Owned<fid_weft_layout> open_layout(const Shape& shape)
{
    std::vector<fi_weft_dim> dimensions;
    dimensions.reserve(shape.dimensions.size());
    for (const auto& [count, stride] : shape.dimensions)
        dimensions.push_back({count, stride});
    fid_weft_layout* layout = nullptr;
    CHECK_EQ(
        extension().layout_open(shape.element_size, dimensions.data(), dimensions.size(), &layout),
        0);
    return Owned<fid_weft_layout>{layout};
}

Owned<fid_av_set> open_set(fid_av* av, const std::vector<fi_addr_t>& addresses, std::string key)
{
    fi_av_set_attr attributes{0, FI_ADDR_NOTAVAIL, FI_ADDR_NOTAVAIL,
                              0, key.size(),       reinterpret_cast<std::uint8_t*>(key.data()),
                              0};
    fid_av_set* opened = nullptr;
    CHECK_EQ(fi_av_set(av, &attributes, &opened, nullptr), 0);
    Owned<fid_av_set> set{opened};
    for (const fi_addr_t address : addresses)
        CHECK_EQ(fi_av_set_insert(opened, address), 0);
    return set;
}

std::vector<fi_addr_t> first_addresses(std::size_t count)
{
    std::vector<fi_addr_t> addresses(count);
    std::iota(addresses.begin(), addresses.end(), 0);
    return addresses;
}

DomainWithEvents::DomainWithEvents(const Options& options) : Domain{options}, eq{open_eq()}
{
    CHECK_EQ(fi_domain_bind(domain.get(), &eq->fid, 0), 0);
}

// ---- Member

Member::Member(const Options& options)
    : domain_{std::make_shared<const DomainWithEvents>(options)}, endpoint{domain_}
{}

Owned<fid_mc> Member::start_join(const std::vector<fi_addr_t>& addresses,
                                 const std::string& key) const
{
    fid_mc* joining = nullptr;
    CHECK_EQ(fi_join_collective(ep(), FI_ADDR_NOTAVAIL,
                                open_set(endpoint.av(), addresses, key).get(), 0, &joining, ep()),
             0);
    return Owned<fid_mc>{joining};
}

const fid* Member::await_join(Where where) const
{
    std::uint32_t event = 0;
    fi_eq_entry entry{};
    ssize_t result = 0;
    wait_until(
        [&] { return (result = fi_eq_read(eq(), &event, &entry, sizeof entry, 0)) != -FI_EAGAIN; },
        where);
    if (result == -FI_EAVAIL)
        fail(await_failed_join(), where);
    CHECK_EQ(event, FI_JOIN_COMPLETE);
    CHECK_EQ(entry.context, ep());
    return entry.fid;
}

std::string Member::await_failed_join(Where where) const
{
    fi_eq_err_entry error{};
    wait_until([&] { return fi_eq_readerr(eq(), &error, 0) > 0; }, where);
    CHECK_EQ(error.context, ep());
    return fi_eq_strerror(eq(), error.prov_errno, error.err_data, nullptr, 0);
}

void Member::join_all(std::size_t count)
{
    membership = start_join(first_addresses(count));
    CHECK_EQ(await_join(), &membership->fid);
}

Op& Member::start_barrier(std::optional<fi_addr_t> in)
{
    Op& op = endpoint.outgoing(0);
    post([&] { return fi_barrier(ep(), in ? *in : group(), &op); });
    return op;
}

// ---- Part

Part::Part(const CollectiveCase& wanted, std::size_t rank, Bytes expected, Random* random)
    : wanted_{wanted}, rank_{rank}, expected_{std::move(expected)}
{
    const auto by_chance = [&] { return random && random->below(3) == 0; };
    const auto make = [&](std::optional<Buffer>& bytes, Owned<fid_weft_layout>& layout,
                          std::size_t size) {
        const bool is_strided = by_chance();
        const Shape shape = is_strided ? Shape::holding(size, *random) : contiguous(size);
        bytes.emplace(shape);
        layout = is_strided ? open_layout(shape) : nullptr;
    };

    const fi_collective_op kind = wanted.kind;
    const Bytes source = wanted.source(rank);
    const bool has_both =
        rank == wanted.root || (kind != FI_REDUCE && kind != FI_GATHER && kind != FI_SCATTER);
    if (kind != FI_BROADCAST && !(has_both && by_chance())) {
        make(source_, layout_, source.size());
        source_->assign(source);
        make(result_, result_layout_, expected_.size());
        return;
    }

    Bytes before = blank(std::max(source.size(), expected_.size()));
    const std::size_t own_start = wanted.start_of_block(rank);
    std::ranges::copy(source,
                      before.data() + (kind == FI_ALLGATHER || kind == FI_GATHER ? own_start : 0));
    make(result_, result_layout_, before.size());
    result_->assign(before);
    std::ranges::copy(expected_, before.data() + (kind == FI_SCATTER ? own_start : 0));
    expected_ = before;
}

std::uint8_t* Part::Buffer::address()
{
    return device ? device->data() + (start() - storage().data()) : start();
}

void Part::Buffer::check(ByteView packed, Where where) const
{
    if (!device)
        return check_holds(packed, where);
    ShapedBytes seen = *this;
    std::ranges::copy(device->read(), seen.storage().begin());
    seen.check_holds(packed, where);
}

void Part::move_to_device(const Member& member, Random& random)
{
    for (std::optional<Buffer>* buffer : {&source_, &result_}) {
        if (!*buffer || random.below(4) == 0)
            continue;
        const auto& device = (*buffer)->device =
            std::make_unique<DeviceMemory>((*buffer)->storage());
        (*buffer)->region = member.endpoint.domain().open_device_region(
            std::array{iovec{device->data(), device->size()}});
    }
}

void Part::start(Member& member, std::optional<fi_addr_t> group,
                 const std::vector<fi_addr_t>& addresses)
{
    op_ = &member.endpoint.outgoing(0);
    const Elements& elements = wanted_.elements;
    const std::vector<std::size_t> counts = wanted_.counts(rank_);
    const std::vector<std::size_t> result_counts = wanted_.result_counts(rank_);
    const fi_weft_reducer reducer{elements.reduce, nullptr, elements.size};
    const fi_weft_collective arguments{
        .coll = wanted_.kind,
        .coll_addr = group ? *group : member.group(),
        .root_addr = addresses.empty() ? wanted_.root : addresses[wanted_.root],
        .buf = (source_ ? source_ : result_)->address(),
        .result = result_->address(),
        .count = wanted_.count,
        .datatype = elements.datatype,
        .op = elements.op,
        .context = op_,
        .layout = (source_ ? layout_ : result_layout_).get(),
        .result_layout = result_layout_.get(),
        .counts = wanted_.is_uneven ? counts.data() : nullptr,
        .result_counts = wanted_.is_uneven ? result_counts.data() : nullptr,
        .reducer = elements.datatype == FI_VOID ? &reducer : nullptr};
    post([&] { return call(member.ep(), arguments); });
    layout_.reset();
    result_layout_.reset();
}

ssize_t Part::call(fid_ep* ep, const fi_weft_collective& arguments) const
{
    const auto [kind, group, root, source, result, count, type, op, context, layout, result_layout,
                counts, result_counts, reducer] = arguments;
    if (layout || result_layout || counts || reducer)
        return extension().collective(ep, &arguments, 0);

    void* of_source = (source_ ? source_ : result_)->descriptor();
    void* of_result = result_->descriptor();
    switch (kind) {
    case FI_BARRIER:
        return fi_barrier2(ep, group, FI_COMPLETION, context);
    case FI_BROADCAST:
        return fi_broadcast(ep, result, count, of_result, group, root, type, 0, context);
    case FI_ALLTOALL:
        return fi_alltoall(ep, source, count, of_source, result, of_result, group, type, 0,
                           context);
    case FI_ALLREDUCE:
        return fi_allreduce(ep, source, count, of_source, result, of_result, group, type, op, 0,
                            context);
    case FI_ALLGATHER:
        return fi_allgather(ep, source, count, of_source, result, of_result, group, type, 0,
                            context);
    case FI_REDUCE_SCATTER:
        return fi_reduce_scatter(ep, source, count, of_source, result, of_result, group, type, op,
                                 0, context);
    case FI_REDUCE:
        return fi_reduce(ep, source, count, of_source, result, of_result, group, root, type, op, 0,
                         context);
    case FI_SCATTER:
        return fi_scatter(ep, source, count, of_source, result, of_result, group, root, type, 0,
                          context);
    case FI_GATHER:
        return fi_gather(ep, source, count, of_source, result, of_result, group, root, type, 0,
                         context);
    }
    fail("there is no such collective");
}

void Part::check(Where where) const
{
    const Note kind{"kind", wanted_.kind};
    const Note rank{"rank", rank_};
    const Note count{"count", wanted_.count};
    CHECK_EQ(succeeds(*op_, where).flags, FI_COLLECTIVE);
    result_->check(expected_, where);
    if (source_)
        source_->check(wanted_.source(rank_), where);
}

// ---- Members

Members::Members(std::size_t count, const Options& options,
                 const std::function<const char*(std::size_t)>& links)
{
    std::vector<Endpoint*> endpoints;
    for (std::size_t rank = 0; rank < count; ++rank) {
        std::optional<Setting> own_links;
        if (const char* chosen = links ? links(rank) : nullptr)
            own_links.emplace("FI_WEFT_LINKS", chosen);
        endpoints.push_back(&emplace_back(options).endpoint);
    }
    introduce(endpoints);
}

void Members::join()
{
    for (Member& member : *this)
        member.membership = member.start_join(first_addresses(size()));
    for (Member& member : *this)
        CHECK_EQ(member.await_join(), &member.membership->fid);
}

std::deque<Part> Members::start(const CollectiveCase& wanted, Random* random)
{
    std::vector<Bytes> results = wanted.results();
    std::deque<Part> parts;
    for (std::size_t rank = 0; rank < size(); ++rank)
        parts.emplace_back(wanted, rank, std::move(results[rank]), random).start((*this)[rank]);
    return parts;
}

void Members::check(const CollectiveCase& wanted, Where where)
{
    for (const Part& part : start(wanted))
        part.check(where);
}

} // namespace weft::test
