// Misuse returns the documented error, and leaves the endpoint working.
#include "support/scalable.h"

#include <rdma/fi_tagged.h>

namespace weft::test {

namespace {

// An endpoint and what it needs, with nothing bound yet.
struct Parts {
    explicit Parts(const Options& options = {}) : domain{options} {}

    int bind_av() const { return fi_ep_bind(ep.get(), &av->fid, 0); }
    int bind_cq(std::uint64_t flags) const { return fi_ep_bind(ep.get(), &cq->fid, flags); }
    int enable() const { return fi_enable(ep.get()); }

    Domain domain;
    Owned<fid_av> av = domain.open_av();
    Owned<fid_cq> cq = domain.open_cq();
    Owned<fid_eq> eq = domain.open_eq();
    Owned<fid_ep> ep = domain.open_endpoint();
};

// The arguments of a transfer, to be made through every call that takes them.
struct Attempt {
    fid_ep* ep;
    fi_addr_t peer = B;
    std::size_t size = 8;
    std::size_t pieces = 1;
    std::uint64_t flags = 0;
};

// Each of these makes a family of calls, all of which must return the error.
class Refusals {
public:
    Refusals(const Attempt& attempt, int error)
        : ep_{attempt.ep}, peer_{attempt.peer}, flags_{attempt.flags}, error_{error},
          buffer_(attempt.size),
          iov_(attempt.pieces, {buffer_.data(), buffer_.size()}), msg_{iov_.data(), nullptr,
                                                                       iov_.size(), peer_,
                                                                       this,        0},
          tagged_{iov_.data(), nullptr, iov_.size(), peer_, 0, 0, this, 0}
    {}

    void sendmsgs()
    {
        CHECK_EQ(fi_sendmsg(ep_, &msg_, flags_), error_);
        CHECK_EQ(fi_tsendmsg(ep_, &tagged_, flags_), error_);
    }

    void recvmsgs()
    {
        CHECK_EQ(fi_recvmsg(ep_, &msg_, flags_), error_);
        CHECK_EQ(fi_trecvmsg(ep_, &tagged_, flags_), error_);
    }

    void gathers()
    {
        sendmsgs();
        CHECK_EQ(fi_sendv(ep_, iov_.data(), nullptr, iov_.size(), peer_, this), error_);
        CHECK_EQ(fi_tsendv(ep_, iov_.data(), nullptr, iov_.size(), peer_, 0, this), error_);
    }

    void scatters()
    {
        recvmsgs();
        CHECK_EQ(fi_recvv(ep_, iov_.data(), nullptr, iov_.size(), peer_, this), error_);
        CHECK_EQ(fi_trecvv(ep_, iov_.data(), nullptr, iov_.size(), peer_, 0, 0, this), error_);
    }

    void injects()
    {
        CHECK_EQ(fi_inject(ep_, buffer_.data(), buffer_.size(), peer_), error_);
        CHECK_EQ(fi_injectdata(ep_, buffer_.data(), buffer_.size(), 0, peer_), error_);
        CHECK_EQ(fi_tinject(ep_, buffer_.data(), buffer_.size(), peer_, 0), error_);
        CHECK_EQ(fi_tinjectdata(ep_, buffer_.data(), buffer_.size(), 0, peer_, 0), error_);
    }

    void all_sends()
    {
        gathers();
        injects();
        const auto [data, size] = iov_[0];
        CHECK_EQ(fi_send(ep_, data, size, nullptr, peer_, this), error_);
        CHECK_EQ(fi_senddata(ep_, data, size, nullptr, 0, peer_, this), error_);
        CHECK_EQ(fi_tsend(ep_, data, size, nullptr, peer_, 0, this), error_);
        CHECK_EQ(fi_tsenddata(ep_, data, size, nullptr, 0, peer_, 0, this), error_);
    }

    void all_receives()
    {
        scatters();
        CHECK_EQ(fi_recv(ep_, buffer_.data(), buffer_.size(), nullptr, peer_, this), error_);
        CHECK_EQ(fi_trecv(ep_, buffer_.data(), buffer_.size(), nullptr, peer_, 0, 0, this), error_);
    }

    void recvmsg() { CHECK_EQ(fi_recvmsg(ep_, &msg_, flags_), error_); }
    void trecvmsg() { CHECK_EQ(fi_trecvmsg(ep_, &tagged_, flags_), error_); }

private:
    fid_ep* ep_;
    fi_addr_t peer_;
    std::uint64_t flags_;
    int error_;
    Bytes buffer_;
    std::vector<iovec> iov_;
    fi_msg msg_;
    fi_msg_tagged tagged_;
};

// No refused call sent anything, or left a receive posted.
void check_unharmed(Pair& pair)
{
    pair.check_round_trip();
    CHECK_EQ(pair.b.counters().total(Counter::messages_received), 2);
    for (const Envelope& envelope : {Envelope{}, untagged}) {
        const Op& unclaimed = send_ahead(pair.b, pair.a, A, 8, envelope);
        check_delivered(unclaimed, pair.a.receive(8, envelope));
    }
}

} // namespace

TEST(enable_needs_a_queue_for_each_direction)
{
    const Parts parts;
    CHECK_EQ(parts.bind_av(), 0);
    CHECK_EQ(parts.enable(), -FI_ENOCQ);
    CHECK_EQ(parts.bind_cq(FI_TRANSMIT), 0);
    CHECK_EQ(parts.enable(), -FI_ENOCQ);
    CHECK_EQ(parts.bind_cq(FI_RECV), 0);
    CHECK_EQ(parts.enable(), 0);
}

TEST(enable_needs_an_address_vector)
{
    const Parts parts;
    CHECK_EQ(parts.bind_cq(FI_TRANSMIT | FI_RECV), 0);
    CHECK_EQ(parts.enable(), -FI_ENOAV);
    CHECK_EQ(parts.bind_av(), 0);
    CHECK_EQ(parts.enable(), 0);
}

TEST(a_one_way_endpoint_needs_one_queue_and_refuses_the_other_way)
{
    const Endpoint peer;
    for (const std::uint64_t direction : {FI_SEND, FI_RECV}) {
        const Parts parts{{.caps = FI_MSG | FI_TAGGED | direction}};
        CHECK_EQ(fi_av_insert(parts.av.get(), peer.name().data(), 1, nullptr, 0, nullptr), 1);
        CHECK_EQ(parts.bind_av(), 0);
        CHECK_EQ(parts.bind_cq(direction), 0);
        CHECK_EQ(parts.enable(), 0);
        Refusals refusals{{.ep = parts.ep.get(), .peer = 0}, -FI_EOPNOTSUPP};
        if (direction == FI_SEND)
            refusals.all_receives();
        else
            refusals.all_sends();
    }
}

TEST(transfers_come_after_enable_and_binds_before)
{
    const Parts parts;
    CHECK_EQ(parts.bind_av(), 0);
    CHECK_EQ(parts.bind_cq(FI_TRANSMIT | FI_RECV), 0);
    Refusals early{{.ep = parts.ep.get()}, -FI_EOPBADSTATE};
    early.all_sends();
    early.all_receives();

    CHECK_EQ(parts.enable(), 0);
    CHECK_EQ(parts.bind_av(), -FI_EOPBADSTATE);
    CHECK_EQ(parts.bind_cq(FI_RECV), -FI_EOPBADSTATE);
}

TEST(objects_of_another_domain_cannot_be_bound)
{
    const Parts foreign;
    const Parts parts;
    CHECK_EQ(fi_ep_bind(parts.ep.get(), &foreign.av->fid, 0), -FI_EDOMAIN);
    CHECK_EQ(fi_ep_bind(parts.ep.get(), &foreign.cq->fid, FI_TRANSMIT), -FI_EDOMAIN);
}

TEST(an_object_in_use_cannot_be_closed)
{
    Parts parts;
    CHECK_EQ(parts.bind_av(), 0);
    CHECK_EQ(parts.bind_cq(FI_TRANSMIT | FI_RECV), 0);
    CHECK_EQ(fi_ep_bind(parts.ep.get(), &parts.eq->fid, 0), 0);
    for (fid* bound : {&parts.av->fid, &parts.cq->fid, &parts.eq->fid})
        CHECK_EQ(fi_close(bound), -FI_EBUSY);

    fid* domain = &parts.domain.domain->fid;
    fid* fabric = &parts.domain.fabric->fid;
    parts.ep.reset();
    CHECK_EQ(fi_close(domain), -FI_EBUSY);
    parts.av.reset();
    CHECK_EQ(fi_close(domain), -FI_EBUSY);
    parts.cq.reset();
    CHECK_EQ(fi_close(fabric), -FI_EBUSY);
    parts.domain.domain.reset();
    CHECK_EQ(fi_close(fabric), -FI_EBUSY); // The event queue is the fabric's.
}

TEST(a_context_is_opened_once_within_range_and_closed_before_its_endpoint)
{
    Scalable scalable{2, {}, 1};
    fid_ep* context = nullptr;
    for (const auto& [index, error] : {std::pair{-1, FI_EINVAL}, {2, FI_EINVAL}, {0, FI_EBUSY}}) {
        const Note note{"index", index};
        CHECK_EQ(fi_tx_context(scalable.ep(), index, nullptr, &context, nullptr), -error);
        CHECK_EQ(fi_rx_context(scalable.ep(), index, nullptr, &context, nullptr), -error);
    }
    CHECK_EQ(fi_close(&scalable.ep()->fid), -FI_EBUSY);
    CHECK_EQ(fi_close(&scalable[0].av()->fid), -FI_EBUSY);

    const Domain& domain = scalable[0].domain();
    const Info info{fi_dupinfo(domain.info.get())};
    info->ep_attr->rx_ctx_cnt = max_contexts + 1;
    CHECK_EQ(fi_scalable_ep(domain.domain.get(), info.get(), &context, nullptr), -FI_EINVAL);
}

TEST(a_context_needs_a_queue_and_its_endpoints_vector_and_works_one_way)
{
    Parts parts{{.caps = named_context_caps}};
    const Owned<fid_ep> scalable = parts.domain.open_scalable(1);
    fid_ep* opened = nullptr;
    CHECK_EQ(fi_tx_context(scalable.get(), 0, nullptr, &opened, nullptr), 0);
    const Owned<fid_ep> tx{opened};
    CHECK_EQ(fi_rx_context(scalable.get(), 0, nullptr, &opened, nullptr), 0);
    const Owned<fid_ep> rx{opened};
    CHECK_EQ(fi_ep_bind(tx.get(), &parts.cq->fid, FI_TRANSMIT), 0);
    CHECK_EQ(fi_enable(tx.get()), -FI_ENOAV);
    CHECK_EQ(fi_scalable_ep_bind(scalable.get(), &parts.av->fid, 0), 0);
    CHECK_EQ(fi_enable(rx.get()), -FI_ENOCQ);
    CHECK_EQ(fi_ep_bind(rx.get(), &parts.cq->fid, FI_RECV), 0);
    Refusals{{.ep = tx.get()}, -FI_EOPBADSTATE}.all_sends();
    Refusals{{.ep = rx.get()}, -FI_EOPBADSTATE}.all_receives();

    CHECK_EQ(fi_enable(tx.get()), 0);
    CHECK_EQ(fi_enable(rx.get()), 0);
    const Endpoint peer;
    CHECK_EQ(fi_av_insert(parts.av.get(), peer.name().data(), 1, nullptr, 0, nullptr), 1);
    for (fid_ep* ep : {rx.get(), scalable.get()})
        Refusals{{.ep = ep, .peer = 0}, -FI_EOPNOTSUPP}.all_sends();
    for (fid_ep* ep : {tx.get(), scalable.get()})
        Refusals{{.ep = ep, .peer = 0}, -FI_EOPNOTSUPP}.all_receives();
}

TEST(shared_contexts_keep_to_one_domain_and_one_vector_and_outlast_their_endpoints)
{
    const auto domain = std::make_shared<const Domain>();
    const Owned<fid_stx> stx = domain->open_stx();
    const Owned<fid_ep> srx = domain->open_srx();
    const Endpoint member{domain, {.stx = stx.get(), .srx = srx.get()}};
    const fi_addr_t self = member.insert(member.name());
    Refusals{{.ep = member.ep(), .peer = self}, -FI_EOPNOTSUPP}.all_receives();
    Refusals{{.ep = srx.get(), .peer = self}, -FI_EOPNOTSUPP}.all_sends();
    const Parts foreign;
    for (fid* context : {&stx->fid, &srx->fid}) {
        CHECK_EQ(fi_close(context), -FI_EBUSY);
        CHECK_EQ(fi_ep_bind(foreign.ep.get(), context, 0), -FI_EDOMAIN);
    }

    const Owned<fid_av> another_av = domain->open_av();
    const Owned<fid_ep> ep = domain->open_endpoint();
    CHECK_EQ(fi_ep_bind(ep.get(), &srx->fid, 0), 0);
    CHECK_EQ(fi_ep_bind(ep.get(), &another_av->fid, 0), 0);
    CHECK_EQ(fi_ep_bind(ep.get(), &member.send_cq()->fid, FI_TRANSMIT | FI_RECV), 0);
    CHECK_EQ(fi_enable(ep.get()), -FI_EINVAL);
}

TEST_PAIR(an_address_that_is_not_in_the_vector_is_invalid)
{
    const Endpoint gone;
    fi_addr_t removed = a.insert(gone.name());
    CHECK_EQ(fi_av_remove(a.av(), &removed, 1, 0), 0);
    for (const fi_addr_t peer : {removed, removed + 1, fi_addr_t{1} << 32 | B}) {
        const Note note{"address", peer};
        Refusals refusals{{.ep = a.ep(), .peer = peer}, -FI_EINVAL};
        refusals.all_sends();
        refusals.all_receives();
    }
    Refusals{{.ep = a.ep(), .peer = FI_ADDR_UNSPEC}, -FI_EINVAL}.all_sends();
    check_unharmed(*this);
}

TEST_PAIR(too_many_iovecs_are_invalid)
{
    Refusals refusals{{.ep = a.ep(), .pieces = iov_limit + 1}, -FI_EINVAL};
    refusals.gathers();
    refusals.scatters();
    Refusals{{.ep = a.ep(), .pieces = 2, .flags = FI_MULTI_RECV}, -FI_EINVAL}.recvmsg();
    check_unharmed(*this);
}

TEST_PAIR(a_claim_with_an_unknown_context_is_invalid)
{
    for (const std::uint64_t flags : {FI_CLAIM, FI_CLAIM | FI_DISCARD})
        Refusals{{.ep = a.ep(), .flags = flags}, -FI_EINVAL}.trecvmsg();
    check_unharmed(*this);
}

TEST_PAIR(an_inject_above_inject_size_is_too_long)
{
    Refusals{{.ep = a.ep(), .size = inject_size + 1}, -FI_EMSGSIZE}.injects();
    Refusals{{.ep = a.ep(), .size = inject_size / 2 + 1, .pieces = 2, .flags = FI_INJECT},
             -FI_EMSGSIZE}
        .sendmsgs();
    check_unharmed(*this);
}

TEST_PAIR(a_flag_that_the_call_does_not_take_is_refused)
{
    const auto with = [&](std::uint64_t flags) {
        return Refusals{{.ep = a.ep(), .flags = flags}, -FI_EBADFLAGS};
    };
    for (const std::uint64_t flag :
         {FI_PEEK, FI_CLAIM, FI_MULTI_RECV, FI_COMMIT_COMPLETE, FI_TRIGGER})
        with(flag).sendmsgs();
    for (const std::uint64_t flag : {FI_FENCE, FI_TRIGGER, FI_DISCARD})
        with(flag).recvmsgs();
    with(FI_PEEK).recvmsg();
    with(FI_MULTI_RECV).trecvmsg();
    check_unharmed(*this);
}

} // namespace weft::test
