#include "endpoint.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#include <cstdlib>
#include <cstring>

namespace weft::test {
namespace {

std::atomic<std::uint64_t> next_seed{1'000'000}; // Clear of the seeds that tests choose.

void start(fid_ep* ep, Op& op, fi_addr_t peer, const Envelope& envelope, auto untagged_call,
           auto tagged_call, Where where)
{
    op.mirror.follow();
    const iovec iov{op.data(), op.size()};
    const std::uint64_t data = envelope.data.value_or(0);
    const fi_msg plain{&iov, nullptr, 1, peer, &op, data};
    const fi_msg_tagged tagged{&iov, nullptr, 1, peer, envelope.tag, envelope.ignore, &op, data};
    post(
        [&] {
            return envelope.tagged ? tagged_call(ep, &tagged, flags_of(envelope))
                                   : untagged_call(ep, &plain, flags_of(envelope));
        },
        where);
}

template <class T>
T* keep(Owned<T>& owner, Owned<T> object)
{
    owner = std::move(object);
    return owner.get();
}

} // namespace

std::uint64_t flags_of(const Envelope& envelope)
{
    return envelope.flags | (envelope.silent ? 0 : FI_COMPLETION) |
           (envelope.data ? FI_REMOTE_CQ_DATA : 0);
}

void post(const std::function<ssize_t()>& call, Where where)
{
    ssize_t result = call();
    if (result == -FI_EAGAIN)
        wait_until([&] { return (result = call()) != -FI_EAGAIN; }, where);
    if (result != 0)
        fail(std::string{"the call was refused: "} + fi_strerror(static_cast<int>(-result)), where);
}

void start_send_through(fid_ep* ep, Op& op, fi_addr_t to, const Envelope& envelope, Where where)
{
    start(ep, op, to, envelope, fi_sendmsg, fi_tsendmsg, where);
}

void start_receive_through(fid_ep* ep, Op& op, const Envelope& envelope, Where where)
{
    op.multi_receive = (envelope.flags & FI_MULTI_RECV) != 0;
    start(ep, op, envelope.source, envelope, fi_recvmsg, fi_trecvmsg, where);
}

Build chosen_build()
{
    const char* setting = std::getenv("WEFT_TEST_ENDPOINT");
    const std::string chosen = setting != nullptr ? setting : "";
    if (chosen == "scalable")
        return Build::scalable;
    if (chosen == "shared")
        return Build::shared;
    if (!chosen.empty())
        fail("WEFT_TEST_ENDPOINT is '" + chosen + "', not 'scalable' or 'shared'");
    return Build::plain;
}

void skip_if_built_as(Build build, std::string_view reason)
{
    if (chosen_build() == build)
        not_applicable(reason);
}

Endpoint::Endpoint(const Options& options) : Endpoint{std::make_shared<const Domain>(options)} {}

Endpoint::Endpoint(std::shared_ptr<const Domain> domain, const Sharing& sharing)
    : domain_{std::move(domain)}, sharing_{sharing}
{
    const bool shares = sharing.av || sharing.cq || sharing.stx || sharing.srx;
    const Build build = shares ? Build::plain : chosen_build();
    if (sharing_.av == nullptr)
        sharing_.av = keep(av_, domain_->open_av());
    if (sharing_.cq == nullptr)
        sharing_.cq = keep(send_cq_, domain_->open_cq());
    if (domain_->options.separate_queues)
        receive_cq_ = domain_->open_cq();

    // Views open one at a time, which would hide races: they cover no more calls than they must.
    if (build == Build::plain && !sharing.scalable && !sharing.stx && !sharing.srx) {
        counters_ = std::make_unique<CountersView>([&] { open_handles(); });
        bind_and_enable();
        return;
    }
    counters_ = std::make_unique<CountersView>([&] {
        open_contexts_for(build);
        open_handles();
        bind_and_enable();
    });
}

void Endpoint::open_contexts_for(Build build)
{
    if (build == Build::scalable) {
        sharing_.scalable = keep(scalable_, domain_->open_scalable(2));
        CHECK_EQ(fi_scalable_ep_bind(sharing_.scalable, &av()->fid, 0), 0);
        CHECK_EQ(fi_enable(sharing_.scalable), 0);
    } else if (build == Build::shared) {
        sharing_.stx = keep(stx_, domain_->open_stx());
        sharing_.srx = keep(srx_, domain_->open_srx());
    }
}

void Endpoint::open_handles()
{
    fid_ep* opened = nullptr;
    if (sharing_.scalable != nullptr) {
        if (sharing_.sides & FI_TRANSMIT) {
            CHECK_EQ(fi_tx_context(sharing_.scalable, sharing_.index, nullptr, &opened, nullptr),
                     0);
            ep_.reset(opened);
        }
        if (sharing_.sides & FI_RECV) {
            CHECK_EQ(fi_rx_context(sharing_.scalable, sharing_.index, nullptr, &opened, nullptr),
                     0);
            rx_context_.reset(opened);
        }
        return;
    }

    const Info info{fi_dupinfo(domain_->info.get())};
    if (sharing_.stx != nullptr)
        info->ep_attr->tx_ctx_cnt = FI_SHARED_CONTEXT;
    if (sharing_.srx != nullptr)
        info->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
    CHECK_EQ(fi_endpoint(domain_->domain.get(), info.get(), &opened, nullptr), 0);
    ep_.reset(opened);
    if (sharing_.stx != nullptr)
        CHECK_EQ(fi_ep_bind(ep(), &sharing_.stx->fid, 0), 0);
    if (sharing_.srx != nullptr)
        CHECK_EQ(fi_ep_bind(ep(), &sharing_.srx->fid, 0), 0);
}

void Endpoint::bind_and_enable()
{
    const Options& options = domain_->options;
    fid_ep* target = sharing_.scalable != nullptr ? rx_context_.get() : ep();
    const auto bind = [](fid_ep* handle, fid& object, std::uint64_t flags) {
        if (handle != nullptr)
            CHECK_EQ(fi_ep_bind(handle, &object, flags), 0);
    };

    if (const std::optional<int>& mode = options.device_p2p)
        CHECK_EQ(fi_setopt(&ep()->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P, &*mode, sizeof *mode),
                 0);
    const std::uint64_t selective = options.selective ? FI_SELECTIVE_COMPLETION : 0;
    if (target == ep() && !options.separate_queues) {
        bind(ep(), send_cq()->fid, FI_TRANSMIT | FI_RECV | selective);
    } else {
        bind(ep(), send_cq()->fid, FI_TRANSMIT | selective);
        bind(target, receive_cq()->fid, FI_RECV | selective);
    }
    for (std::uint64_t kinds = options.counted; kinds != 0; kinds &= kinds - 1) {
        const std::uint64_t kind = kinds & -kinds;
        if (options.one_counter && !bound_counters_.empty())
            bound_counters_[kind] = bound_counters_.begin()->second;
        else
            bound_counters_[kind] = domain_->open_counter();
        bind(kind & (FI_SEND | FI_READ | FI_WRITE) ? ep() : target, counter(kind)->fid, kind);
    }
    if (sharing_.scalable == nullptr)
        bind(ep(), av()->fid, 0);
    for (fid_ep* handle : {ep(), rx_context_.get()})
        if (handle != nullptr)
            CHECK_EQ(fi_enable(handle), 0);
    for (fid_ep* handle : {ep(), rx_context_.get(), srx_.get()})
        if (handle != nullptr && runs_on_device())
            device_calls_.emplace_back(*handle, *domain_);
}

Endpoint::~Endpoint()
{
    close(); // While the view can still count what the flush carries.
}

void Endpoint::close()
{
    rx_context_.reset();
    ep_.reset();
    srx_.reset();
    stx_.reset();
    scalable_.reset();
    Mirror::reconcile_all();
}

fid_ep* Endpoint::rx() const
{
    if (sharing_.scalable != nullptr)
        return rx_context_.get();
    return sharing_.srx != nullptr ? sharing_.srx : ep();
}

Name Endpoint::name() const
{
    fid_ep* named = sharing_.scalable != nullptr ? sharing_.scalable : ep();
    Name name(FI_NAME_MAX);
    std::size_t length = name.size();
    CHECK_EQ(fi_getname(&named->fid, name.data(), &length), 0);
    name.resize(length);
    return name;
}

fi_addr_t Endpoint::insert(const Name& name) const
{
    fi_addr_t address = FI_ADDR_NOTAVAIL;
    CHECK_EQ(fi_av_insert(av(), name.data(), 1, &address, 0, nullptr), 1);
    return address;
}

Op& Endpoint::outgoing(std::size_t size, std::optional<std::uint64_t> seed)
{
    const std::uint64_t chosen = seed ? *seed : next_seed.fetch_add(1, std::memory_order_relaxed);
    return *ops_.emplace_back(std::make_unique<Op>(pattern(size, chosen), chosen));
}

Op& Endpoint::incoming(std::size_t capacity)
{
    return *ops_.emplace_back(std::make_unique<Op>(blank(capacity), 0));
}

void Endpoint::start_send(Op& op, fi_addr_t to, const Envelope& envelope, Where where) const
{
    start_send_through(ep(), op, to, envelope, where);
}

void Endpoint::start_receive(Op& op, const Envelope& envelope, Where where) const
{
    start_receive_through(rx(), op, envelope, where);
}

Op& Endpoint::send(fi_addr_t to, std::size_t size, const Envelope& envelope, Where where)
{
    Op& op = outgoing(size, envelope.seed);
    start_send(op, to, envelope, where);
    return op;
}

Op& Endpoint::receive(std::size_t capacity, const Envelope& envelope, Where where)
{
    Op& op = incoming(capacity);
    start_receive(op, envelope, where);
    return op;
}

void Endpoint::await_unexpected(Envelope envelope, Where where)
{
    envelope.flags |= FI_PEEK;
    wait_until([&] { return finishes(receive(0, envelope)).err == 0; }, where);
}

Op& Endpoint::inject(fi_addr_t to, std::size_t size, const Envelope& envelope, Where where)
{
    Op& op = outgoing(size, envelope.seed);
    post([&] { return fi_tinject(ep(), op.data(), size, to, envelope.tag); }, where);
    op.scribble();
    return op;
}

void Endpoint::poll()
{
    poll(send_cq());
    if (receive_cq_)
        poll(receive_cq());
}

bool Endpoint::take_entries(fid_cq* cq, std::optional<int> timeout_ms)
{
    constexpr std::size_t batch = 16;
    std::array<fi_cq_tagged_entry, batch> entries; // Room for the largest format.
    std::array<fi_addr_t, batch> sources;
    const ssize_t count = timeout_ms ? fi_cq_sreadfrom(cq, entries.data(), batch, sources.data(),
                                                       nullptr, *timeout_ms)
                                     : fi_cq_readfrom(cq, entries.data(), batch, sources.data());
    if (count == -FI_EAGAIN)
        return false;

    if (count == -FI_EAVAIL) {
        std::array<char, 1024> text{};
        Completion entry{};
        entry.err_data = text.data();
        entry.err_data_size = text.size() - 1;
        const ssize_t result = fi_cq_readerr(cq, &entry, 0);
        if (result == -FI_EAGAIN) // Another thread took it.
            return true;
        CHECK_EQ(result, 1);
        entry.text = text.data();
        entry.error_data.assign(text.begin(), text.begin() + entry.err_data_size);
        entry.err_data = nullptr;
        dispatch(cq, std::move(entry));
        return true;
    }

    CHECK_GT(count, 0);
    const std::size_t size = entry_size(domain_->options.cq_format);
    for (ssize_t i = 0; i < count; ++i) {
        fi_cq_err_entry fields{}; // Every format is a prefix of this one.
        std::memcpy(&fields, reinterpret_cast<const char*>(entries.data()) + i * size, size);
        dispatch(cq, {fields, sources[i], {}});
    }
    return true;
}

void Endpoint::dispatch(fid_cq* cq, Completion entry)
{
    entry.queue = cq;
    if (entry.op_context == nullptr && !expects_unowned_)
        fail("an entry with no context, error " + std::to_string(entry.err) + ": " + entry.text);
    entry.place = entries_read_.fetch_add(1, std::memory_order_relaxed);
    if (entry.op_context == nullptr)
        return unowned_.push_back(std::move(entry));
    Op& op = *static_cast<Op*>(entry.op_context);
    op.on_completion(std::move(entry));
}

Completion Endpoint::next_unowned(Where where)
{
    expect_unowned();
    wait_until([&] { return !unowned_.empty(); }, where);
    Completion entry = std::move(unowned_.front());
    unowned_.pop_front();
    return entry;
}

void Endpoint::forget_done()
{
    std::erase_if(ops_, [](const auto& op) { return op->done(); });
}

void introduce(const std::vector<Endpoint*>& endpoints)
{
    for (const Endpoint* endpoint : endpoints)
        for (std::size_t rank = 0; rank < endpoints.size(); ++rank)
            CHECK_EQ(endpoint->insert(endpoints[rank]->name()), rank);
}

std::size_t entry_size(fi_cq_format format)
{
    switch (format) {
    case FI_CQ_FORMAT_MSG:
        return sizeof(fi_cq_msg_entry);
    case FI_CQ_FORMAT_DATA:
        return sizeof(fi_cq_data_entry);
    case FI_CQ_FORMAT_TAGGED:
        return sizeof(fi_cq_tagged_entry);
    default:
        return sizeof(fi_cq_entry);
    }
}

} // namespace weft::test
