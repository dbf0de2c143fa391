// The hints and first calls of runtimes other than MPI, as weft_runtimes(7) lists them. Each case
// starts two ranks in the runtime's way, and passes data in the ways that it does first.
#include "base/fi_compat.h"
#include "support/links.h"

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <cstring>
#include <list>

namespace weft::test {
namespace {

constexpr int usual_mr_modes = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
constexpr std::uint64_t every_access =
    FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
constexpr std::size_t long_size = MiB + 1;

Info rdm_hints(std::uint64_t caps, std::uint64_t mode, int mr_mode, fi_threading threading)
{
    Info hints = weft_hints();
    hints->caps = caps;
    hints->mode = mode;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->mr_mode = mr_mode;
    hints->domain_attr->threading = threading;
    return hints;
}

// Null if there is nothing. A second entry would count as a second device.
Info only_entry(std::uint32_t version, const Info& hints)
{
    fi_info* found = nullptr;
    const int result = fi_getinfo(version, nullptr, nullptr, 0, hints.get(), &found);
    CHECK(result == 0 || result == -FI_ENODATA);
    CHECK(found == nullptr || found->next == nullptr);
    return Info{found};
}

// One process of a runtime. It closes its objects in the reverse order of their opening.
class Member : public Polled {
public:
    explicit Member(Info entry) : info{std::move(entry)}
    {
        CHECK(info != nullptr);
        auto* fabric = open<fid_fabric>(
            [&](auto made) { return fi_fabric(info->fabric_attr, made, nullptr); });
        domain = open<fid_domain>(
            [&](auto made) { return fi_domain(fabric, info.get(), made, nullptr); });
    }

    ~Member() override
    {
        while (!objects_.empty())
            objects_.pop_back();
    }

    template <class Object>
    Object* open(const std::function<int(Object**)>& call, Where where = {})
    {
        Object* made = nullptr;
        if (const int error = call(&made))
            fail(std::string{"cannot open it: "} + fi_strerror(-error), where);
        objects_.emplace_back(made, Release{});
        return made;
    }

    // For an endpoint or a context, so that what it carries counts for the link.
    fid_ep* open_counted(const std::function<int(fid_ep**)>& call, Where where = {})
    {
        fid_ep* made = nullptr;
        views_.emplace_back([&] { made = open<fid_ep>(call, where); });
        return made;
    }

    fid_av* open_av(fi_av_type type)
    {
        fi_av_attr attributes{};
        attributes.type = type;
        return av = open<fid_av>(
                   [&](auto made) { return fi_av_open(domain, &attributes, made, nullptr); });
    }

    fid_cq* open_cq(fi_cq_format format, fi_wait_obj wait = FI_WAIT_NONE)
    {
        fi_cq_attr attributes{};
        attributes.format = format;
        attributes.wait_obj = wait;
        return queues_.emplace_back(open<fid_cq>(
            [&](auto made) { return fi_cq_open(domain, &attributes, made, nullptr); }));
    }

    // Bound to the last vector, but not enabled.
    fid_ep* open_endpoint(fi_info& entry, fid_cq* cq, std::uint64_t flags = FI_TRANSMIT | FI_RECV)
    {
        fid_ep* made =
            open_counted([&](auto handle) { return fi_endpoint(domain, &entry, handle, nullptr); });
        CHECK_EQ(fi_ep_bind(made, &av->fid, 0), 0);
        CHECK_EQ(fi_ep_bind(made, &cq->fid, flags), 0);
        return made;
    }

    // What most runtimes have: one endpoint, vector and queue.
    void open_plainly(fi_av_type type, fi_cq_format format, fi_wait_obj wait = FI_WAIT_NONE)
    {
        open_av(type);
        ep = open_endpoint(*info, open_cq(format, wait));
    }

    fid_mr* expose(void* start, std::size_t size, std::uint64_t access, std::uint64_t key,
                   Where where = {})
    {
        return open<fid_mr>(
            [&](auto made) {
                return fi_mr_reg(domain, start, size, access, 0, key, 0, made, nullptr);
            },
            where);
    }

    // Where a peer finds the start of a region.
    std::uint64_t base_of(const void* start) const
    {
        const bool is_virtual = info->domain_attr->mr_mode & FI_MR_VIRT_ADDR;
        return is_virtual ? reinterpret_cast<std::uintptr_t>(start) : 0;
    }

    fi_addr_t insert(const Name& name) const
    {
        fi_addr_t address = FI_ADDR_NOTAVAIL;
        CHECK_EQ(fi_av_insert(av, name.data(), 1, &address, 0, nullptr), 1);
        return address;
    }

    Op& outgoing(std::size_t size)
    {
        const std::uint64_t seed = ops_.size() + 1;
        return ops_.emplace_back(pattern(size, seed), seed);
    }
    Op& incoming(std::size_t size) { return ops_.emplace_back(blank(size), 0); }

    void poll() override
    {
        for (fid_cq* cq : queues_) {
            Completion entry{};
            const ssize_t count = fi_cq_read(cq, static_cast<fi_cq_err_entry*>(&entry), 1);
            if (count == -FI_EAGAIN)
                continue;
            CHECK_EQ(count, 1);
            if (entry.op_context != nullptr)
                static_cast<Op*>(entry.op_context)->on_completion(entry);
            else
                remote_data.push_back(entry.data);
        }
    }

    Info info;
    fid_domain* domain = nullptr;
    fid_av* av = nullptr;
    fid_ep* ep = nullptr;
    std::vector<std::uint64_t> remote_data; // of peers' writes

private:
    std::deque<Op> ops_;
    std::list<CountersView> views_;
    std::vector<fid_cq*> queues_;
    std::vector<std::shared_ptr<void>> objects_;
};

// For a runtime that has a buffer of a fixed size.
Name name_within(std::size_t room, fid_ep* ep)
{
    Name name(room);
    CHECK_EQ(fi_getname(&ep->fid, name.data(), &room), 0);
    CHECK_LE(room, name.size());
    return name;
}

// For one that asks for the size first.
Name measured_name(fid_ep* ep)
{
    std::size_t size = 0;
    CHECK_EQ(fi_getname(&ep->fid, nullptr, &size), -FI_ETOOSMALL);
    return name_within(size, ep);
}

void check_arrived(const Op& send, const Op& receive, Where where = {})
{
    succeeds(send, where);
    succeeds(receive, where);
    check_same(receive.buffer, send.buffer, where);
}

void pass_tagged(Member& from, fid_ep* transmit, fi_addr_t to, Member& receiver, fid_ep* receive,
                 std::size_t size, std::uint64_t tag)
{
    Op &out = from.outgoing(size), &in = receiver.incoming(size);
    post([&] { return fi_trecv(receive, in.data(), size, nullptr, FI_ADDR_UNSPEC, tag, 0, &in); });
    post([&] { return fi_tsend(transmit, out.data(), size, nullptr, to, tag, &out); });
    check_arrived(out, in);
    CHECK_EQ(in.entries.front().tag, tag);
}

void pass_untagged(Member& from, fi_addr_t to, Member& receiver, std::size_t size)
{
    Op &out = from.outgoing(size), &in = receiver.incoming(size);
    post([&] { return fi_recv(receiver.ep, in.data(), size, nullptr, FI_ADDR_UNSPEC, &in); });
    post([&] { return fi_send(from.ep, out.data(), size, nullptr, to, &out); });
    check_arrived(out, in);
}

// An active message, into a buffer that takes many.
void pass_into_multi_receive(Member& from, fid_ep* transmit, fi_addr_t to, Member& receiver,
                             fid_ep* receive)
{
    Op &out = from.outgoing(100), &in = receiver.incoming(MiB);
    in.multi_receive = true;
    const iovec buffer{in.data(), in.size()};
    const fi_msg message{&buffer, nullptr, 1, FI_ADDR_UNSPEC, &in, 0};
    post([&] { return fi_recvmsg(receive, &message, FI_MULTI_RECV); });
    post([&] { return fi_send(transmit, out.data(), out.size(), nullptr, to, &out); });
    succeeds(out);
    wait_until([&] { return !in.entries.empty(); });
    CHECK(!in.done());
    const Completion& entry = in.entries.front();
    check_same({static_cast<std::uint8_t*>(entry.buf), entry.len}, out.buffer);
}

void read_all(Member& reader, fi_addr_t from, const Op& source, std::uint64_t base, fid_mr* region)
{
    Op& in = reader.incoming(source.size());
    post([&] {
        return fi_read(reader.ep, in.data(), in.size(), nullptr, from, base, fi_mr_key(region),
                       &in);
    });
    succeeds(in);
    check_same(in.buffer, source.buffer);
}

// It edits the one entry for each of its endpoints, and learns of completions from counters.
// Release 1.5.3 has separate endpoints for the two sides of an access. Later versions use one, to
// which they bind the transmit context and the counters when it has long been enabled.
void start_sandia_openshmem(int mr_mode, bool has_one_endpoint)
{
    const Note mode{"mr_mode", mr_mode}, one{"one endpoint", has_one_endpoint};
    const Info hints =
        rdm_hints(FI_RMA | FI_ATOMIC | FI_RMA_EVENT | FI_FENCE, 0, mr_mode, FI_THREAD_DOMAIN);
    hints->domain_attr->data_progress = FI_PROGRESS_AUTO;
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints->domain_attr->mr_key_size = 1;
    hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
    hints->tx_attr->inject_size = sizeof(long double);
    std::free(std::exchange(hints->rx_attr, nullptr));
    std::array<long, 2> heap{0, 40};
    Member origin{only_entry(FI_VERSION(1, 5), hints)}, target{only_entry(FI_VERSION(1, 5), hints)};

    fi_cntr_attr counting{};
    counting.wait_obj = FI_WAIT_UNSPEC;
    const auto open_counter = [&](fid_cntr** made) {
        return fi_cntr_open(origin.domain, &counting, made, nullptr);
    };
    auto* puts = origin.open<fid_cntr>(open_counter);
    auto* gets = origin.open<fid_cntr>(open_counter);
    const auto open_stx = [&](fid_stx** made) {
        return fi_stx_context(origin.domain, nullptr, made, nullptr);
    };

    constexpr std::uint64_t initiating = FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE | FI_RECV;
    constexpr std::uint64_t selective = FI_SELECTIVE_COMPLETION | FI_TRANSMIT | FI_RECV;
    for (Member* member : {&origin, &target}) {
        fi_info& entry = *member->info;
        entry.ep_attr->tx_ctx_cnt = 0;
        entry.rx_attr->caps = entry.caps = FI_RMA | FI_ATOMIC | FI_REMOTE_READ | FI_REMOTE_WRITE |
                                           FI_RMA_EVENT | (has_one_endpoint ? initiating : 0);
        entry.tx_attr->caps = FI_RMA | FI_ATOMIC;
        entry.tx_attr->op_flags = 0;
        member->open_av(FI_AV_TABLE);
        member->ep = member->open_endpoint(entry, member->open_cq(FI_CQ_FORMAT_UNSPEC), selective);
        CHECK_EQ(fi_enable(member->ep), 0);
    }
    const std::uint64_t key =
        fi_mr_key(target.expose(heap.data(), sizeof heap, FI_REMOTE_READ | FI_REMOTE_WRITE, 1));
    target.detach(); // It never calls libfabric to make progress.

    // The context is closed before the target's endpoint, but after any other.
    CHECK_GT(origin.info->domain_attr->max_ep_stx_ctx, 0);
    auto* shared = origin.open<fid_stx>(open_stx);
    fid_ep* ep = origin.ep;
    if (!has_one_endpoint) {
        fi_info& entry = *origin.info;
        entry.ep_attr->tx_ctx_cnt = FI_SHARED_CONTEXT;
        entry.tx_attr->caps = entry.caps = initiating;
        entry.tx_attr->op_flags = FI_DELIVERY_COMPLETE;
        entry.rx_attr->caps = FI_RECV;
        ep = origin.open_endpoint(entry, origin.open_cq(FI_CQ_FORMAT_CONTEXT), selective);
    }
    CHECK_EQ(fi_ep_bind(ep, &shared->fid, 0), 0);
    CHECK_EQ(fi_ep_bind(ep, &puts->fid, FI_WRITE), 0);
    CHECK_EQ(fi_ep_bind(ep, &gets->fid, FI_READ), 0);
    CHECK_EQ(fi_ep_bind(ep, &gets->fid, FI_WRITE), -FI_EINVAL);
    if (has_one_endpoint)
        CHECK_EQ(fi_ep_bind(ep, &gets->fid, FI_RECV), -FI_EOPBADSTATE);
    else
        CHECK_EQ(fi_enable(ep), 0);

    const fi_addr_t peer = origin.insert(name_within(128, target.ep));
    const std::uint64_t base = target.base_of(heap.data());
    const long two = 2;
    std::array<long, 2> fetched{};
    post([&] { return fi_inject_write(ep, &two, sizeof two, peer, base, key); });
    CHECK_EQ(fi_cntr_wait(puts, 1, patience_ms), 0);
    for (const std::size_t index : {0, 1}) {
        post([&] {
            return fi_fetch_atomic(ep, &two, 1, nullptr, &fetched[index], nullptr, peer,
                                   base + index * sizeof two, key, FI_INT64, FI_SUM, nullptr);
        });
    }
    CHECK_EQ(fi_cntr_wait(gets, 2, patience_ms), 0);
    CHECK(fetched == std::array<long, 2>{2, 40});
    CHECK_EQ(fi_cntr_read(puts), 1);
}

} // namespace

TEST_ON_EACH_LINK(sandia_openshmem_starts_and_puts_and_fetches)
{
    for (const int mr_mode : {0, usual_mr_modes}) {
        for (const bool has_one_endpoint : {false, true})
            start_sandia_openshmem(mr_mode, has_one_endpoint);
    }
}

// Each of its workers has a pair of contexts, which it enables before their endpoint.
TEST_ON_EACH_LINK(oneccl_starts_and_sends_between_workers)
{
    constexpr int workers = 2;
    const Info hints = rdm_hints(FI_TAGGED, FI_CONTEXT, 0, FI_THREAD_UNSPEC);
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints->domain_attr->control_progress = hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    CHECK_GT(only_entry(FI_VERSION(1, 10), hints)->domain_attr->max_ep_tx_ctx, 1);
    hints->ep_attr->tx_ctx_cnt = hints->ep_attr->rx_ctx_cnt = workers;

    struct Process : Member {
        explicit Process(const Info& hints) : Member{only_entry(FI_VERSION(1, 10), hints)}
        {
            fi_av_attr attributes{};
            attributes.type = FI_AV_TABLE;
            attributes.rx_ctx_bits = 1;
            av = open<fid_av>(
                [&](auto made) { return fi_av_open(domain, &attributes, made, nullptr); });
            const std::array queues{open_cq(FI_CQ_FORMAT_TAGGED), open_cq(FI_CQ_FORMAT_TAGGED)};
            ep = open<fid_ep>(
                [&](auto made) { return fi_scalable_ep(domain, info.get(), made, nullptr); });
            CHECK_EQ(fi_scalable_ep_bind(ep, &av->fid, 0), 0);
            for (int i = 0; i < workers; ++i) {
                open_counted([&](fid_ep** made) {
                    rx[i] = open<fid_ep>([&](auto context) {
                        return fi_rx_context(ep, i, info->rx_attr, context, nullptr);
                    });
                    CHECK_EQ(fi_ep_bind(rx[i], &queues[i]->fid, FI_RECV), 0);
                    CHECK_EQ(fi_tx_context(ep, i, info->tx_attr, made, nullptr), 0);
                    tx[i] = *made;
                    CHECK_EQ(fi_ep_bind(tx[i], &queues[i]->fid, FI_SEND), 0);
                    CHECK_EQ(fi_enable(rx[i]), 0);
                    return fi_enable(tx[i]);
                });
            }
            CHECK_EQ(fi_enable(ep), 0);
        }

        std::array<fid_ep*, workers> tx{}, rx{};
    } a{hints}, b{hints};

    const fi_addr_t peer = a.insert(measured_name(b.ep));
    for (int i = 0; i < workers; ++i)
        pass_tagged(a, a.tx[i], fi_rx_addr(peer, i, 1), b, b.rx[i], long_size, UINT64_MAX - i);
}

// Whatever the reply says, it opens its domain with FI_MR_PROV_KEY, and asks for key 0 every time.
TEST_ON_EACH_LINK(adios2_starts_and_reads_two_steps)
{
    constexpr std::uint64_t local_mr = std::uint64_t{1} << 55; // FI_LOCAL_MR
    const Info hints = rdm_hints(FI_MSG | FI_RMA | every_access,
                                 FI_CONTEXT | FI_CONTEXT2 | local_mr | FI_MSG_PREFIX |
                                     FI_ASYNC_IOV | FI_RX_CQ_DATA,
                                 compat::mr_basic, FI_THREAD_SAFE);
    hints->domain_attr->control_progress = FI_PROGRESS_AUTO;
    CHECK(only_entry(FI_VERSION(1, 5), hints) != nullptr);
    hints->domain_attr->mr_mode = usual_mr_modes | FI_MR_LOCAL;
    const auto edited_entry = [&] {
        Info entry = only_entry(FI_VERSION(1, 5), hints);
        CHECK(entry != nullptr);
        CHECK_EQ(std::string{entry->domain_attr->name}, "weft"); // for FABRIC_IFACE
        entry->domain_attr->mr_mode |= FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_LOCAL;
        return entry;
    };
    Member reader{edited_entry()}, writer{edited_entry()};
    for (Member* rank : {&reader, &writer}) {
        rank->open_plainly(FI_AV_MAP, FI_CQ_FORMAT_DATA, FI_WAIT_UNSPEC);
        CHECK_EQ(fi_enable(rank->ep), 0);
    }
    const fi_addr_t peer = reader.insert(name_within(writer.info->src_addrlen, writer.ep));
    for (const std::size_t size : {std::size_t{100}, long_size}) {
        Op& step = writer.outgoing(size);
        read_all(reader, peer, step, writer.base_of(step.data()),
                 writer.expose(step.data(), size, FI_WRITE | FI_REMOTE_READ, 0));
    }
}

TEST_ON_EACH_LINK(lci_starts_and_sends_and_writes_with_data)
{
    CHECK(find_info(nullptr) != nullptr);
    const Info hints = rdm_hints(FI_MSG | FI_RMA, 0, usual_mr_modes | FI_MR_LOCAL | FI_MR_ENDPOINT,
                                 FI_THREAD_SAFE);
    hints->domain_attr->control_progress = hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    hints->tx_attr->inject_size = 64;
    Member a{only_entry(FI_VERSION(1, 6), hints)}, b{only_entry(FI_VERSION(1, 6), hints)};
    for (Member* rank : {&a, &b}) {
        CHECK_GE(rank->info->domain_attr->cq_data_size, 4);
        CHECK_LE(rank->info->domain_attr->mr_key_size, 8);
        rank->info->tx_attr->size = 64;
        rank->info->rx_attr->size = std::min<std::size_t>(rank->info->rx_attr->size, 4096);
        rank->open_plainly(FI_AV_MAP, FI_CQ_FORMAT_DATA);
        CHECK_EQ(fi_enable(rank->ep), 0);
    }
    const fi_addr_t peer = a.insert(name_within(48, b.ep));
    pass_untagged(a, peer, b, 8 * KiB);

    // FI_RMA is no kind of access, but it passes that too.
    Op &out = a.outgoing(long_size), &in = b.incoming(long_size);
    const std::uint64_t key = fi_mr_key(b.expose(in.data(), in.size(), FI_RMA | every_access, 0));
    post([&] {
        return fi_writedata(a.ep, out.data(), out.size(), nullptr, 0xfeedbeef, peer,
                            b.base_of(in.data()), key, &out);
    });
    succeeds(out);
    wait_until([&] { return !b.remote_data.empty(); });
    CHECK_EQ(b.remote_data.front(), 0xfeedbeef);
    check_same(in.buffer, out.buffer);
}

// It needs FI_MR_BASIC without asking for it, and names FI_REMOTE_READ without FI_READ.
TEST_ON_EACH_LINK(charm_starts_and_sends_and_reads_a_long_message)
{
    const Info hints =
        rdm_hints(FI_TAGGED | FI_RMA | FI_REMOTE_READ, FI_CONTEXT, 0, FI_THREAD_UNSPEC);
    hints->domain_attr->mode = ~std::uint64_t{0};
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    Member a{only_entry(FI_VERSION(1, 0), hints)}, b{only_entry(FI_VERSION(1, 0), hints)};
    for (Member* rank : {&a, &b}) {
        CHECK_EQ(rank->info->domain_attr->mr_mode, compat::mr_basic);
        rank->open_plainly(FI_AV_TABLE, FI_CQ_FORMAT_TAGGED);
        CHECK_EQ(fi_enable(rank->ep), 0);
    }
    for (Member* rank : {&a, &b}) {
        CHECK_EQ(rank->insert(name_within(64, a.ep)), 0);
        CHECK_EQ(rank->insert(name_within(64, b.ep)), 1);
    }
    pass_tagged(a, a.ep, 1, b, b.ep, 100, 1);
    Op& message = a.outgoing(long_size);
    read_all(b, 0, message, reinterpret_cast<std::uintptr_t>(message.data()),
             a.expose(message.data(), message.size(), every_access, 51));
}

// It has an endpoint for RMA and two for messages, from separate entries but on one domain.
TEST_ON_EACH_LINK(gasnet_starts_and_sends_an_active_message_and_puts)
{
    struct Process : Member {
        static Info hints(std::uint64_t caps, std::uint64_t mode, std::uint64_t op_flags)
        {
            // It tries again without FI_MR_PROV_KEY, and prefers that.
            Info made = rdm_hints(caps, mode, FI_MR_ENDPOINT | FI_MR_ALLOCATED | FI_MR_VIRT_ADDR,
                                  FI_THREAD_SAFE);
            made->domain_attr->control_progress = FI_PROGRESS_MANUAL;
            made->domain_attr->resource_mgmt = FI_RM_ENABLED;
            made->tx_attr->op_flags = op_flags;
            return only_entry(FI_VERSION(1, 9), made);
        }

        Process() : Member{hints(FI_RMA | FI_MSG | FI_MULTI_RECV, FI_CONTEXT, 0)}
        {
            const Info for_rma = hints(FI_RMA, 0, FI_DELIVERY_COMPLETE);
            const Info for_messages = hints(FI_MSG | FI_MULTI_RECV, FI_CONTEXT, FI_INJECT_COMPLETE);
            CHECK(for_rma != nullptr && for_messages != nullptr);
            open_av(FI_AV_TABLE);
            fid_cq* sent = open_cq(FI_CQ_FORMAT_CONTEXT);
            const std::array received{open_cq(FI_CQ_FORMAT_DATA), open_cq(FI_CQ_FORMAT_DATA)};
            ep = open_endpoint(*for_rma, sent);
            CHECK_EQ(fi_enable(ep), 0);
            for (const std::size_t i : {0, 1}) {
                messages[i] = open_endpoint(*for_messages, sent, FI_TRANSMIT);
                CHECK_EQ(fi_ep_bind(messages[i], &received[i]->fid, FI_RECV), 0);
                const std::size_t longest = 8 * KiB;
                CHECK_EQ(fi_setopt(&messages[i]->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV,
                                   &longest, sizeof longest),
                         0);
                CHECK_EQ(fi_enable(messages[i]), 0);
            }
        }

        std::array<fid_ep*, 2> messages{}; // requests and replies
    } a, b;

    pass_into_multi_receive(a, a.messages[0], a.insert(measured_name(b.messages[0])), b,
                            b.messages[0]);
    pass_into_multi_receive(b, b.messages[1], b.insert(measured_name(a.messages[1])), a,
                            a.messages[1]);

    // The key is never exchanged.
    Op &out = a.outgoing(long_size), &segment = b.incoming(long_size);
    b.expose(segment.data(), segment.size(), FI_REMOTE_READ | FI_REMOTE_WRITE, 1);
    const fi_addr_t peer = a.insert(measured_name(b.ep));
    post([&] {
        return fi_write(a.ep, out.data(), out.size(), nullptr, peer, b.base_of(segment.data()), 1,
                        &out);
    });
    succeeds(out);
    check_same(segment.buffer, out.buffer);
}

// Its threads send from the contexts of a scalable endpoint, which no peer learns of and which it
// never enables. An ordinary endpoint receives, and one region covers all memory.
TEST_ON_EACH_LINK(chapel_starts_and_sends_an_active_message_and_puts)
{
    const Info hints = rdm_hints(
        FI_MSG | FI_MULTI_RECV | FI_RMA | FI_LOCAL_COMM | FI_REMOTE_COMM | FI_ATOMIC | FI_FENCE, 0,
        FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_PROV_KEY | FI_MR_ENDPOINT, FI_THREAD_DOMAIN);
    hints->tx_attr->op_flags = FI_COMPLETION;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS | FI_ORDER_ATOMIC_WAW;
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints->domain_attr->av_type = FI_AV_TABLE;

    struct Locale : Member {
        explicit Locale(const Info& hints) : Member{only_entry(api_version, hints)}
        {
            CHECK_EQ(info->domain_attr->mr_mode, 0); // or it would want a heap of a fixed size
            info->ep_attr->tx_ctx_cnt = threads.size();
            open_av(FI_AV_TABLE);
            auto* scalable = open<fid_ep>(
                [&](auto made) { return fi_scalable_ep(domain, info.get(), made, nullptr); });
            CHECK_EQ(fi_scalable_ep_bind(scalable, &av->fid, 0), 0);
            for (int i = 0; i < std::ssize(threads); ++i) {
                fid_cq* cq = open_cq(FI_CQ_FORMAT_MSG);
                threads[i] = open<fid_ep>(
                    [&](auto made) { return fi_tx_context(scalable, i, nullptr, made, nullptr); });
                CHECK_EQ(fi_ep_bind(threads[i], &cq->fid, FI_TRANSMIT | FI_RECV), 0);
                CHECK_EQ(fi_enable(threads[i]), 0);
            }
            ep = open_endpoint(*info, open_cq(FI_CQ_FORMAT_DATA));
            CHECK_EQ(fi_enable(ep), 0);
            expose(nullptr, SIZE_MAX, FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE, 0);
        }

        std::array<fid_ep*, 3> threads{};
    } a{hints}, b{hints};

    const fi_addr_t peer = a.insert(measured_name(b.ep));
    pass_into_multi_receive(a, a.threads[0], peer, b, b.ep);
    Op &out = a.outgoing(long_size), &in = b.incoming(long_size);
    post([&] {
        return fi_write(a.threads[2], out.data(), out.size(), nullptr, peer,
                        reinterpret_cast<std::uintptr_t>(in.data()), 0, &out);
    });
    // It asks for no FI_DELIVERY_COMPLETE, so only a read shows that the write has landed.
    Op& back = a.incoming(1);
    post([&] {
        return fi_read(a.threads[2], back.data(), 1, nullptr, peer,
                       reinterpret_cast<std::uintptr_t>(&in.buffer.back()), 0, &back);
    });
    succeeds(out);
    succeeds(back);
    check_same(in.buffer, out.buffer);
}

// The SENDRECV protocol. It asks for device memory first, and must then find weft without.
TEST_ON_EACH_LINK(aws_ofi_nccl_starts_and_connects_and_sends)
{
    const auto entry_for = [](std::uint64_t more_caps, int more_modes) {
        const Info hints =
            rdm_hints(FI_MSG | FI_TAGGED | FI_LOCAL_COMM | FI_REMOTE_COMM | more_caps,
                      FI_CONTEXT | FI_CONTEXT2,
                      usual_mr_modes | FI_MR_LOCAL | FI_MR_ENDPOINT | more_modes, FI_THREAD_SAFE);
        hints->domain_attr->mr_key_size = 2;
        hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
        return only_entry(FI_VERSION(1, 6), hints);
    };
    CHECK(entry_for(FI_HMEM | FI_RMA | FI_READ, FI_MR_HMEM) == nullptr);
    Member a{entry_for(0, 0)}, b{entry_for(0, 0)};
    const bool has_only_shm = current_link().kind == LinkKind::shm;
    for (Member* rank : {&a, &b}) {
        CHECK_GE(std::bit_width(rank->info->ep_attr->mem_tag_format), 33);
        CHECK_GE(rank->info->domain_attr->mr_key_size, 2);
        const fid_nic* nic = rank->info->nic;
        CHECK(has_only_shm || (nic && nic->device_attr && nic->link_attr && nic->bus_attr));
        rank->open_plainly(FI_AV_UNSPEC, FI_CQ_FORMAT_TAGGED);
        const bool no = false;
        CHECK_EQ(fi_setopt(&rank->ep->fid, FI_OPT_ENDPOINT, compat::opt_shared_memory_permitted,
                           &no, sizeof no),
                 has_only_shm ? -FI_EOPNOTSUPP : 0); // It goes on after either.
        CHECK_EQ(fi_enable(rank->ep), 0);
        Op& registered = rank->incoming(KiB);
        for (const std::uint64_t key : {0, 1})
            rank->expose(registered.data(), registered.size(), FI_SEND | FI_RECV, key);
    }
    // The listener learns the other's name from its first message.
    const fi_addr_t listener = a.insert(name_within(56, b.ep));
    pass_untagged(a, listener, b, 100);
    pass_untagged(b, b.insert(name_within(56, a.ep)), a, 100);
    pass_tagged(a, a.ep, listener, b, b.ep, long_size, (std::uint64_t{1} << 32) + 1);
}

} // namespace weft::test
