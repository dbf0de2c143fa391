#include "link/verbs/rdma_cm.h"

#include <sodium.h>

#include "base/log.h"
#include "base/os/fd.h"

namespace weft::verbs {
namespace {

using namespace std::chrono_literals;

// Once one rail is connected. It is enough for the kernel to repeat a request.
constexpr Duration wait_for_more_rails = 5s;
constexpr int listen_backlog = 1024;
constexpr int most_reads = 16;
// Soft-RoCE takes 7 to mean for ever.
constexpr std::uint8_t retries = 6;
// A receiver that is not ready may only be stopped, so this one is for ever. The pause is 0.64 ms,
// where librdmacm would set 655.
constexpr std::uint8_t not_ready_retries = 7;
constexpr std::uint8_t not_ready_pause = 12;

// The wait is 4.096 us times two to this power: from 0.27 to 4.3 s.
std::uint8_t timeout_code(Duration patience)
{
    const auto ticks = static_cast<std::uint64_t>(patience / (retries + 1) / 4096ns);
    return static_cast<std::uint8_t>(std::clamp<std::uint64_t>(std::bit_width(ticks), 17, 21) - 1);
}

int milliseconds_in(Duration duration)
{
    return static_cast<int>(std::min<Duration>(duration, 1h) / 1ms);
}

bool are_equal(const CmTokens::Token& one, const CmTokens::Token& other)
{
    return sodium_memcmp(one.data(), other.data(), one.size()) == 0;
}

// The reads under way stay within the device's limits, and the peer's if those are known.
rdma_conn_param terms_for(const QueuePair& qp, const CmPrivateData& data,
                          const rdma_conn_param* theirs)
{
    const auto least = [](int own, int peers) {
        return static_cast<std::uint8_t>(std::min({own, peers, most_reads}));
    };
    const ibv_device_attr& limits = qp.rail().limits();
    return {.private_data = &data,
            .private_data_len = sizeof data,
            .responder_resources =
                least(limits.max_qp_rd_atom, theirs ? theirs->responder_resources : most_reads),
            .initiator_depth =
                least(limits.max_qp_init_rd_atom, theirs ? theirs->initiator_depth : most_reads),
            .flow_control = 1,
            .retry_count = retries,
            .rnr_retry_count = not_ready_retries,
            .srq = 1,
            .qp_num = qp.queue_pair().qp_num};
}

void check_is_on(const rdma_cm_id& id, const Rail& rail)
{
    if (!id.verbs || ibv_get_device_name(id.verbs->device) != rail.adapter().device ||
        id.port_num != rail.adapter().port)
        throw Error(ENETUNREACH, "the route to the peer leads through another port");
}

std::string describe_cm_failure(rdma_cm_event_type type, int status)
{
    const char* step = type == RDMA_CM_EVENT_ADDR_ERROR    ? "the peer's address cannot be resolved"
                       : type == RDMA_CM_EVENT_ROUTE_ERROR ? "there is no path to the peer"
                       : type == RDMA_CM_EVENT_REJECTED    ? "the request was rejected"
                                                           : rdma_event_str(type);
    return concat(step, " (", status < 0 ? describe_errno(-status) : concat("status ", status),
                  ")");
}

} // namespace

Duration retry_time(const Settings& settings)
{
    return std::clamp<Duration>(settings.timeout / 3, 2s, 30s);
}

// The kernel repeats a request that is lost only after 4.3 s, so connecting gets at least 10.
RdmaCm::RdmaCm(const Settings& settings, Poller<WatchedSocket>& control,
               std::function<void()> on_stranger)
    : connect_time_(std::max<Duration>(settings.timeout / 3, 10s)),
      retry_time_(retry_time(settings)),
      traffic_class_(static_cast<std::uint8_t>(settings.dscp << 2)),
      on_stranger_(std::move(on_stranger)), channel_(make_cm_channel()),
      events_(control, Fd::copy_of(channel_->fd), EPOLLIN, [this] { take_events(); })
{
    set_nonblocking(channel_->fd);
}

void RdmaCm::listen_on(Rail& rail)
{
    CmId id = make_cm_id(*channel_, nullptr);
    SocketAddress address{rail.adapter().address.ip};
    NativeAddress native = address.native();
    checked(rdma_bind_addr(id.get(), native.get()), "use its address");
    checked(rdma_listen(id.get(), listen_backlog), "listen on it");
    address.port = ntohs(rdma_get_src_port(id.get()));
    listeners_.push_back({&rail, std::move(id), address});
}

// Rails that share a subnet. If none do, the network is taken to be routed.
std::array<Rail*, most_rails> RdmaCm::pair_with(const Rails& theirs) const
{
    std::array<Rail*, most_rails> pairs{};
    const auto is_unpaired = [&](const Rail* rail) { return std::ranges::count(pairs, rail) == 0; };
    for (const bool is_routed : {false, true}) {
        for (std::size_t place = 0; place < most_rails; ++place) {
            const std::optional<SocketAddress> far = theirs[place].get();
            for (const Listener& own : listeners_) {
                const InterfaceAddress& near = own.rail->adapter().address;
                if (far && !pairs[place] && own.rail->is_up() && is_unpaired(own.rail) &&
                    far->ip.family() == near.ip.family() &&
                    (is_routed || far->ip.is_within(near.ip, near.prefix_bits)))
                    pairs[place] = own.rail;
            }
        }
        if (pairs != decltype(pairs){})
            break;
    }
    return pairs;
}

void RdmaCm::resolve(QueuePair& qp, const SocketAddress& address) const
{
    qp.cm_id = make_cm_id(*channel_, &qp);
    qp.gives_up_at = Clock::now() + connect_time_;
    // RoCE carries it as it is. On InfiniBand the subnet manager chooses a service level by it.
    if (std::uint8_t tos = traffic_class_; tos != 0)
        rdma_set_option(qp.cm_id.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, sizeof tos);
    NativeAddress from = SocketAddress{qp.rail().adapter().address.ip}.native();
    NativeAddress to = address.native();
    checked(
        rdma_resolve_addr(qp.cm_id.get(), from.get(), to.get(), milliseconds_in(connect_time_ / 2)),
        concat("resolve ", address.ip.text()));
}

// ---- Events

void RdmaCm::take_events()
{
    const auto no_fork = ForkHandler::block_forks();
    const StdioReserved stdio;
    for (rdma_cm_event* raw = nullptr; rdma_get_cm_event(channel_.get(), &raw) == 0;) {
        const rdma_conn_param& terms = raw->param.conn;
        Event event{*raw};
        if (terms.private_data && terms.private_data_len >= sizeof(CmPrivateData))
            event.private_data = load<CmPrivateData>(terms.private_data);
        rdma_ack_cm_event(raw);

        if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
            on_request(event);
        } else if (auto* qp = static_cast<QueuePair*>(event.id->context)) {
            try {
                on_progress(*qp, event);
            } catch (const Error& error) {
                qp->fail(error.what());
            }
        } else if (event.event == RDMA_CM_EVENT_DEVICE_REMOVAL) {
            rail_of(event.id).lose("it has been removed");
        }
    }
}

Rail& RdmaCm::rail_of(const rdma_cm_id* listener) const
{
    return *std::ranges::find(listeners_, listener, [](auto& one) { return one.id.get(); })->rail;
}

CmSetup* RdmaCm::find_setup(auto matches) const
{
    CmSetup* setup = setups_.front();
    while (setup && !matches(*setup))
        setup = setups_.after(*setup);
    return setup;
}

void RdmaCm::on_request(const Event& event)
{
    CmId id{event.id};
    Rail& rail = rail_of(event.listen_id);
    const CmTokens::Token& token = event.private_data.token;
    const CmSetup* setup = find_setup(
        [&](auto& one) { return one.is_listening_ && are_equal(one.tokens_.request, token); });
    if (!setup && std::ranges::find(expired_, token) != expired_.end()) {
        rdma_reject(event.id, nullptr, 0);
        return;
    }
    QueuePair* qp = nullptr;
    try {
        if (!setup) {
            on_stranger_();
            throw Error(EACCES, "it has no token of a handshake that is under way");
        }
        check_is_on(*id, rail);
        qp = &setup->qps_->add(rail, rail.index(), event.private_data.is_first != 0);
        id->context = qp;
        qp->cm_id = std::move(id);
        make_ready(*qp, event);

        const CmPrivateData reply{setup->tokens_.reply, 0};
        rdma_conn_param terms = terms_for(*qp, reply, &event.param.conn);
        checked(rdma_accept(event.id, &terms), "accept a request");
        qp->on_connected();
    } catch (const Error& error) {
        log::warn(
            concat("dropped a connect request on ", rail.adapter().text(), ": ", error.what()));
        rdma_reject(event.id, nullptr, 0);
        if (qp)
            qp->fail(error.what());
    }
}

void RdmaCm::on_progress(QueuePair& qp, const Event& event)
{
    // Once it is connected, the queue pair tells of faults, and the socket of the peer's end.
    const CmSetup* setup = find_setup([&](auto& one) { return one.qps_.get() == &qp.qps(); });
    if (qp.state() != QueuePair::State::connecting || !setup)
        return;
    qp.gives_up_at = Clock::now() + connect_time_;

    if (event.event == RDMA_CM_EVENT_ADDR_RESOLVED) {
        check_is_on(*event.id, qp.rail());
        checked(rdma_resolve_route(event.id, milliseconds_in(connect_time_ / 2)),
                "find a path to the peer");
    } else if (event.event == RDMA_CM_EVENT_ROUTE_RESOLVED) {
        const CmPrivateData request{setup->tokens_.request, qp.is_first()};
        rdma_conn_param terms = terms_for(qp, request, nullptr);
        checked(rdma_connect(event.id, &terms), "connect to the peer");
    } else if (event.event == RDMA_CM_EVENT_CONNECT_RESPONSE) {
        if (!are_equal(event.private_data.token, setup->tokens_.reply))
            throw Error(EACCES, "something else has answered");
        make_ready(qp, event);
        checked(rdma_establish(event.id), "establish the connection");
        qp.on_connected();
    } else if (event.event == RDMA_CM_EVENT_UNREACHABLE) {
        qp.gives_up_at = {};
    } else {
        throw Error(ECONNREFUSED, describe_cm_failure(event.event, event.status));
    }
}

// The path comes from the kernel. How long to try is this side's to decide, whatever the peer asks.
void RdmaCm::make_ready(QueuePair& qp, const Event& event) const
{
    const rdma_conn_param terms = terms_for(qp, event.private_data, &event.param.conn);
    if (terms.responder_resources == 0 || terms.initiator_depth == 0)
        throw Error(EOPNOTSUPP, "the peer allows no RDMA reads");
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
        ibv_qp_attr attributes{};
        attributes.qp_state = state;
        int mask = 0;
        checked(rdma_init_qp_attr(event.id, &attributes, &mask), "read the path to the peer");
        mask &= 2 * IBV_QP_DEST_QPN - 1; // Some kernels add bits of their own.
        attributes.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
        attributes.max_dest_rd_atomic = terms.responder_resources;
        attributes.max_rd_atomic = terms.initiator_depth;
        attributes.min_rnr_timer = not_ready_pause;
        attributes.rnr_retry = not_ready_retries;
        attributes.retry_cnt = retries;
        attributes.timeout = timeout_code(retry_time_);
        if (traffic_class_ != 0 && !qp.rail().adapter().is_infiniband)
            attributes.ah_attr.grh.traffic_class = traffic_class_;
        done(ibv_modify_qp(&qp.queue_pair(), &attributes, mask), "set up a queue pair");
    }
}

// ---- One handshake

void CmSetup::listen()
{
    for (const RdmaCm::Listener& listener : cm_.listeners_) {
        if (listener.rail->is_up())
            listed_[listener.rail->index()] = RailAddress::of(listener.address);
    }
    if (listed_ == Rails{})
        throw Error(ENOLINK, "every port is down");
    is_listening_ = true;
    cm_.setups_.push_back(*this);
}

void CmSetup::connect(const Rails& theirs)
{
    const auto no_fork = ForkHandler::block_forks(); // librdmacm has locks of its own.
    const StdioReserved stdio;
    listed_ = theirs;
    cm_.setups_.push_back(*this);
    const std::array<Rail*, most_rails> pairs = cm_.pair_with(theirs);
    if (pairs == decltype(pairs){})
        qps_->note_fault(nullptr, "no port that is up here can reach one of the peer's");
    for (std::size_t place = 0; place < most_rails; ++place) {
        if (!pairs[place])
            continue;
        QueuePair* qp = nullptr;
        try {
            qp = &qps_->add(*pairs[place], place, qps_->all().empty());
            cm_.resolve(*qp, theirs[place].get().value());
        } catch (const Error& error) {
            qp ? qp->fail(error.what()) : qps_->note_fault(pairs[place], error.what());
        }
    }
}

LinkAddress CmSetup::address() const
{
    return std::bit_cast<LinkAddress>(is_listening_ ? listed_ : connected_rails());
}

Rails CmSetup::connected_rails() const
{
    Rails connected{};
    for (const auto& qp : qps_->all()) {
        if (qp->state() == QueuePair::State::connected)
            connected[qp->place()] = listed_[qp->place()];
    }
    return connected;
}

bool CmSetup::is_ready(Instant now)
{
    if (connected_rails() != Rails{})
        deadline_ = std::min(deadline_, now + wait_for_more_rails);
    const auto is_waiting = [](auto& qp) { return qp->state() == QueuePair::State::connecting; };
    const auto is_late = [&](const auto& qp) {
        return is_waiting(qp) && now >= std::min(deadline_, qp->gives_up_at);
    };
    if (std::ranges::any_of(qps_->all(), is_late))
        cm_.take_events(); // It may be this side that is slow.
    for (const auto& qp : qps_->all()) {
        if (is_late(qp)) {
            qp->fail("the peer does not answer");
            has_gone_unanswered_ = true;
        }
    }
    if (std::ranges::any_of(qps_->all(), is_waiting))
        return false;
    if (connected_rails() == Rails{})
        throw Error(has_gone_unanswered_ ? ETIME : ENOLINK, qps_->fault());
    return true;
}

bool CmSetup::was_reached()
{
    cm_.take_events();
    return !qps_->all().empty();
}

std::unique_ptr<QueuePairSet> CmSetup::finish(const Rails& rails)
{
    leave();
    std::unique_ptr<QueuePairSet> qps = std::move(qps_);
    if (!qps->fault().empty())
        log::warn(concat("a connection goes without one of its rails: ", qps->fault()));
    qps->start(rails);
    return qps;
}

void CmSetup::leave()
{
    if (!cm_.setups_.is_listed(*this))
        return;
    cm_.setups_.remove(*this);
    if (is_listening_)
        cm_.expired_[cm_.expired_count_++ % cm_.expired_.size()] = tokens_.request;
}

} // namespace weft::verbs
