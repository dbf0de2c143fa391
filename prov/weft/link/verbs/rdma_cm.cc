#include "link/verbs/rdma_cm.h"

#include <sodium.h>

#include "base/log.h"
#include "base/os/fd.h"

namespace weft::verbs {
namespace {

using namespace std::chrono_literals;

constexpr int listen_backlog = 1024;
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

std::uint64_t start_of(const CmTokens::Token& token)
{
    return load<std::uint64_t>(token.data());
}

// The reads under way stay within the device's limits, and the peer's if those are known.
rdma_conn_param terms_for(const QueuePair& qp, const CmPrivateData& data,
                          const rdma_conn_param* theirs)
{
    constexpr int most = most_reads_in_flight;
    const auto least = [](int own, int peers) {
        if (peers == 0)
            throw Error(EOPNOTSUPP, "the peer allows no RDMA reads");
        return static_cast<std::uint8_t>(std::min({own, peers, most}));
    };
    const ibv_device_attr& limits = qp.rail().limits();
    return {.private_data = &data,
            .private_data_len = sizeof data,
            .responder_resources =
                least(limits.max_qp_rd_atom, theirs ? theirs->responder_resources : most),
            .initiator_depth =
                least(limits.max_qp_init_rd_atom, theirs ? theirs->initiator_depth : most),
            .flow_control = 1,
            .retry_count = retries,
            .rnr_retry_count = not_ready_retries,
            .srq = qp.rail().shared_receives() != nullptr,
            .qp_num = qp.get().qp_num};
}

void check_is_on(const rdma_cm_id& id, const Rail& rail)
{
    if (!id.verbs || ibv_get_device_name(id.verbs->device) != rail.adapter().device ||
        id.port_num != rail.adapter().port)
        throw Error(ENETUNREACH, "the route to the peer leads through another port");
}

// ---- Enhanced connection establishment, by which two adapters of one make agree on features such
// as selective repeat. librdmacm does this only for queue pairs of its own.

// Empty if the adapter has none.
std::optional<ibv_ece> ece_of(const QueuePair& qp)
{
    ibv_ece ece{};
    return ibv_query_ece(&qp.get(), &ece) == 0 && ece.vendor_id != 0 ? std::optional{ece}
                                                                     : std::nullopt;
}

void offer_ece(rdma_cm_id& id, const QueuePair& qp)
{
    if (std::optional<ibv_ece> own = ece_of(qp))
        checked(rdma_set_local_ece(&id, &*own), "offer the adapter's options");
}

// Returns whether the peer has offered any.
bool adopt_ece(rdma_cm_id& id, const QueuePair& qp)
{
    std::optional<ibv_ece> agreed = ece_of(qp);
    if (!agreed)
        return false;
    ibv_ece theirs{};
    checked(rdma_get_remote_ece(&id, &theirs), "read the peer's options");
    agreed->options = theirs.vendor_id == agreed->vendor_id ? theirs.options : 0;
    if (const int error = ibv_set_ece(&qp.get(), &*agreed); error != EOPNOTSUPP)
        done(error, "adopt the peer's options");
    return theirs.vendor_id == agreed->vendor_id;
}

} // namespace

bool are_equal(const CmTokens::Token& one, const CmTokens::Token& other)
{
    return sodium_memcmp(one.data(), other.data(), one.size()) == 0;
}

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

// ---- Listeners

void RdmaCm::listen_on(Rail& rail)
{
    Listener listener{&rail, nullptr, SocketAddress{rail.adapter().address.ip}};
    listen(listener);
    listeners_.push_back(std::move(listener));
}

// On the port number that it has had, if any, which connected peers know.
void RdmaCm::listen(Listener& listener)
{
    CmId id = make_cm_id(*channel_, nullptr);
    NativeAddress native = listener.address.native();
    checked(rdma_bind_addr(id.get(), native.get()), "use its address");
    check_is_on(*id, *listener.rail);
    checked(rdma_listen(id.get(), listen_backlog), "listen on it");
    listener.address.port = ntohs(rdma_get_src_port(id.get()));
    listener.id = std::move(id);
}

Rails RdmaCm::listeners()
{
    Rails rails{};
    for (Listener& listener : listeners_) {
        try {
            if (!listener.id) {
                const auto no_fork = ForkHandler::block_forks();
                listen(listener);
            }
            listener.rail->refresh_port_state();
            if (listener.rail->is_up())
                rails[listener.rail->index()] = RailAddress::of(listener.address);
        } catch (const Error& error) {
            log::info(concat(listener.rail->adapter().text(), ": ", error.what()));
        }
    }
    return rails;
}

// Rails that share a subnet. If none do, the network is taken to be routed.
std::array<Rail*, most_rails> RdmaCm::pair_with(const Rails& theirs) const
{
    for (const Listener& own : listeners_)
        own.rail->refresh_port_state();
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

// ---- Events

void RdmaCm::admit(const CmTokens::Token& token, CmClient& client)
{
    admitted_[start_of(token)] = {token, &client};
}

void RdmaCm::expire(const CmTokens::Token& token)
{
    admitted_.erase(start_of(token));
    expired_[expired_count_++ % expired_.size()] = token;
}

void RdmaCm::linger(std::unique_ptr<CmClient> client)
{
    add_timer(*lingering_.emplace_back(std::move(client)));
}

Instant RdmaCm::on_timer(Instant now)
{
    Instant next = never;
    timed_.for_each([&](CmClient& client) {
        const Instant due = client.on_timer(now);
        if (due == never)
            timed_.remove(client);
        next = std::min(next, due);
    });
    std::erase_if(lingering_, [&](const auto& client) { return !timed_.is_listed(*client); });
    return next;
}

void RdmaCm::take_events()
{
    const auto no_fork = ForkHandler::block_forks();
    const StdioReserved stdio;
    for (rdma_cm_event* raw = nullptr; rdma_get_cm_event(channel_.get(), &raw) == 0;) {
        const rdma_conn_param& terms = raw->param.conn;
        CmEvent event{*raw};
        if (terms.private_data && terms.private_data_len >= sizeof(CmPrivateData))
            event.private_data = load<CmPrivateData>(terms.private_data);
        rdma_ack_cm_event(raw);

        if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST)
            on_request(event);
        else if (auto* handler = static_cast<CmEventHandler*>(event.id->context))
            handler->on_event(event);
        else
            on_listener_event(event);
    }
}

void RdmaCm::on_listener_event(const CmEvent& event)
{
    Listener& listener =
        *std::ranges::find(listeners_, event.id, [](auto& one) { return one.id.get(); });
    if (event.event == RDMA_CM_EVENT_DEVICE_REMOVAL) {
        listener.rail->lose("it has been removed");
    } else if (event.event == RDMA_CM_EVENT_ADDR_CHANGE) { // A bond has failed over.
        listener.id.reset();
        listeners();
    }
}

void RdmaCm::on_request(const CmEvent& event)
{
    CmId id{event.id};
    Rail& rail = *std::ranges::find(listeners_, event.listen_id, [](auto& one) {
                      return one.id.get();
                  })->rail;
    const CmTokens::Token& token = event.private_data.token;
    const auto admitted = admitted_.find(start_of(token));
    try {
        if (admitted != admitted_.end() && are_equal(admitted->second.token, token)) {
            check_is_on(*id, rail);
            admitted->second.client->on_request(rail, id, event);
        } else if (std::ranges::find(expired_, token) == expired_.end()) {
            on_stranger_();
            throw Error(EACCES, "it has no token of a connection");
        }
    } catch (const Error& error) {
        log::warn(
            concat("dropped a connect request on ", rail.adapter().text(), ": ", error.what()));
    }
    if (id)
        rdma_reject(id.get(), nullptr, 0);
}

// ---- Steps

CmId RdmaCm::resolve_address(const Rail& rail, const SocketAddress& to,
                             CmEventHandler& handler) const
{
    const NoCancel no_cancel;
    const auto no_fork = ForkHandler::block_forks(); // librdmacm has locks of its own.
    const StdioReserved stdio;
    CmId id = make_cm_id(*channel_, &handler);
    // RoCE carries it as it is. On InfiniBand the subnet manager chooses a service level by it.
    if (std::uint8_t tos = traffic_class_; tos != 0)
        rdma_set_option(id.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, sizeof tos);
    NativeAddress near = SocketAddress{rail.adapter().address.ip}.native();
    NativeAddress far = to.native();
    checked(rdma_resolve_addr(id.get(), near.get(), far.get(), milliseconds_in(connect_time_ / 2)),
            concat("resolve ", to.ip.text()));
    return id;
}

void RdmaCm::resolve_route(rdma_cm_id& id, const Rail& rail) const
{
    check_is_on(id, rail);
    checked(rdma_resolve_route(&id, milliseconds_in(connect_time_ / 2)), "find a path to the peer");
}

// On iWARP the kernel makes the queue pair ready, and the peer's first packet may come at once.
void RdmaCm::connect(rdma_cm_id& id, QueuePair& qp, const CmTokens::Token& token) const
{
    if (qp.rail().is_iwarp())
        move_to(IBV_QPS_INIT, id, qp);
    offer_ece(id, qp);
    const CmPrivateData request = qp.private_data(token);
    rdma_conn_param terms = terms_for(qp, request, nullptr);
    checked(rdma_connect(&id, &terms), "connect to the peer");
    qp.is_held_by_kernel = qp.rail().is_iwarp();
}

void RdmaCm::establish(QueuePair& qp, const CmEvent& reply) const
{
    qp.learn(reply.private_data);
    if (!qp.rail().is_iwarp()) {
        const rdma_conn_param terms = terms_for(qp, reply.private_data, &reply.param.conn);
        move_to(IBV_QPS_INIT, *reply.id, qp);
        adopt_ece(*reply.id, qp);
        move_to(IBV_QPS_RTR, *reply.id, qp, terms);
        move_to(IBV_QPS_RTS, *reply.id, qp, terms);
        checked(rdma_establish(reply.id), "establish the connection");
    }
    qp.on_established();
}

void RdmaCm::accept(QueuePair& qp, const CmEvent& request, const CmTokens::Token& token) const
{
    qp.learn(request.private_data);
    const CmPrivateData reply = qp.private_data(token);
    rdma_conn_param terms = terms_for(qp, reply, &request.param.conn);
    move_to(IBV_QPS_INIT, *request.id, qp);
    const bool has_ece = adopt_ece(*request.id, qp);
    move_to(IBV_QPS_RTR, *request.id, qp, terms);
    if (!qp.rail().is_iwarp())
        move_to(IBV_QPS_RTS, *request.id, qp, terms);
    if (has_ece)
        offer_ece(*request.id, qp); // Only now does the adapter tell what it has agreed to.
    checked(rdma_accept(request.id, &terms), "accept a request");
    qp.on_accepted();
}

// The path comes from the kernel. How long to try is this side's to decide, whatever the peer asks.
void RdmaCm::move_to(ibv_qp_state state, rdma_cm_id& id, QueuePair& qp,
                     const rdma_conn_param& terms) const
{
    ibv_qp_attr attributes{};
    attributes.qp_state = state;
    int mask = 0;
    checked(rdma_init_qp_attr(&id, &attributes, &mask), "read the path to the peer");
    mask &= 2 * IBV_QP_DEST_QPN - 1; // Some kernels add bits of their own.
    attributes.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
                                 (qp.rail().has_coherent_atomics() ? IBV_ACCESS_REMOTE_ATOMIC : 0);
    attributes.max_dest_rd_atomic = terms.responder_resources;
    attributes.max_rd_atomic = terms.initiator_depth;
    attributes.min_rnr_timer = not_ready_pause;
    attributes.rnr_retry = not_ready_retries;
    attributes.retry_cnt = retries;
    attributes.timeout = timeout_code(retry_time_);
    if (traffic_class_ != 0 && qp.rail().adapter().transport == Transport::roce)
        attributes.ah_attr.grh.traffic_class = traffic_class_;
    done(ibv_modify_qp(&qp.get(), &attributes, mask), "set up a queue pair");
    if (state == IBV_QPS_INIT)
        qp.prepare();
}

} // namespace weft::verbs
