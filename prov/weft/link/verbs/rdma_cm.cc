#include "link/verbs/rdma_cm.h"

#include <sodium.h>

#include "base/log.h"
#include "base/os/fd.h"

namespace weft::verbs {
namespace {

using namespace std::chrono_literals;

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

bool are_equal(const RailTokens::Token& one, const RailTokens::Token& other)
{
    return sodium_memcmp(one.data(), other.data(), one.size()) == 0;
}

std::uint8_t reads_within(int device_limit)
{
    return static_cast<std::uint8_t>(std::min(device_limit, most_reads));
}

void check_is_on(const rdma_cm_id& id, const Rail& rail)
{
    if (!id.verbs || ibv_get_device_name(id.verbs->device) != rail.adapter().device ||
        id.port_num != rail.adapter().port)
        throw Error(ENETUNREACH, "the route to the peer leads through another port");
}

std::string describe_failed_call(rdma_cm_event_type type, int status)
{
    const char* step = type == RDMA_CM_EVENT_ADDR_ERROR    ? "the peer's address cannot be resolved"
                       : type == RDMA_CM_EVENT_ROUTE_ERROR ? "there is no path to the peer"
                       : type == RDMA_CM_EVENT_REJECTED    ? "the call was rejected"
                                                           : rdma_event_str(type);
    return concat(step, " (", status < 0 ? describe_errno(-status) : concat("status ", status),
                  ")");
}

} // namespace

RdmaCm::RdmaCm(const Options& options, Poller<WatchedSocket>& control,
               std::function<void()> on_stranger)
    : options_(options), on_stranger_(std::move(on_stranger)),
      channel_(made(rdma_create_event_channel(), "reach librdmacm's device"))
{
    set_nonblocking(channel_->fd);
    events_.emplace(control, Fd::copy_of(channel_->fd), EPOLLIN, [this] { take_events(); });
}

void RdmaCm::listen_on(Rail& rail)
{
    CallId id = make_call_id(*channel_, nullptr);
    SocketAddress address{rail.adapter().address.ip};
    NativeAddress native = address.native();
    checked(rdma_bind_addr(id.get(), native.get()), "use its address");
    checked(rdma_listen(id.get(), listen_backlog), "listen on it");
    address.port = ntohs(rdma_get_src_port(id.get()));
    listeners_.push_back({&rail, std::move(id), address});
}

Rails RdmaCm::rails() const
{
    Rails rails{};
    for (const Listener& listener : listeners_) {
        if (listener.rail->is_up())
            rails[listener.rail->index()] = RailAddress::of(listener.address);
    }
    return rails;
}

void RdmaCm::expect(QueuePairSet& qp_set, const RailTokens& tokens)
{
    setups_[&qp_set] = {tokens, false};
}

void RdmaCm::forget(QueuePairSet& qp_set)
{
    if (const auto setup = setups_.extract(&qp_set); setup && !setup.mapped().is_calling)
        expired_[expired_count_++ % expired_.size()] = setup.mapped().tokens.call;
}

// Rails that share a subnet. If none do, the network is taken to be routed.
std::array<Rail*, most_rails> RdmaCm::pair_with(const Rails& theirs) const
{
    std::array<Rail*, most_rails> pairs{};
    const auto is_unpaired = [&](const Rail* rail) {
        return std::find(pairs.begin(), pairs.end(), rail) == pairs.end();
    };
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

void RdmaCm::call(QueuePairSet& qp_set, const RailTokens& tokens, const Rails& theirs)
{
    const auto no_fork = ForkHandler::block_forks(); // librdmacm has locks of its own.
    const StdioReserved stdio;
    setups_[&qp_set] = {tokens, true};
    const std::array<Rail*, most_rails> pairs = pair_with(theirs);
    if (pairs == decltype(pairs){})
        qp_set.note_fault("no port that is up here can reach one of the peer's");
    for (std::size_t place = 0; place < most_rails; ++place) {
        if (!pairs[place])
            continue;
        QueuePair* qp = nullptr;
        try {
            qp = &qp_set.add_qp(*pairs[place], place, qp_set.qps().empty());
            dial(*qp, theirs[place].get().value());
        } catch (const Error& error) {
            qp ? qp->fail(error.what())
               : qp_set.note_fault(concat(pairs[place]->adapter().text(), ": ", error.what()));
        }
    }
}

void RdmaCm::dial(QueuePair& qp, const SocketAddress& address) const
{
    qp.call_id = make_call_id(*channel_, &qp);
    qp.gives_up_at = Clock::now() + options_.call_time;
    // RoCE carries it as it is. On InfiniBand the subnet manager chooses a service level by it.
    if (auto service = static_cast<std::uint8_t>(options_.dscp << 2); service != 0)
        rdma_set_option(qp.call_id.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &service,
                        sizeof service);
    NativeAddress from = SocketAddress{qp.rail().adapter().address.ip}.native();
    NativeAddress to = address.native();
    checked(rdma_resolve_addr(qp.call_id.get(), from.get(), to.get(),
                              milliseconds_in(options_.call_time / 2)),
            concat("resolve ", address.ip.text()));
}

// ---- Events

void RdmaCm::take_events()
{
    const auto no_fork = ForkHandler::block_forks();
    const StdioReserved stdio;
    for (rdma_cm_event* raw = nullptr; rdma_get_cm_event(channel_.get(), &raw) == 0;) {
        const rdma_conn_param& terms = raw->param.conn;
        Event event{raw->event,
                    raw->status,
                    raw->id,
                    raw->listen_id,
                    terms.responder_resources,
                    terms.initiator_depth,
                    {}};
        if (terms.private_data && terms.private_data_len >= sizeof(Calling))
            event.calling = load<Calling>(terms.private_data);
        rdma_ack_cm_event(raw);

        if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) {
            on_request(event);
        } else if (auto* qp = static_cast<QueuePair*>(event.id->context)) {
            try {
                on_progress(*qp, event);
            } catch (const Error& error) {
                qp->fail(error.what());
            }
        } else if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
            listener_with(event.id).rail->lose("it has been removed");
        }
    }
}

const RdmaCm::Listener& RdmaCm::listener_with(const rdma_cm_id* id) const
{
    return *std::find_if(listeners_.begin(), listeners_.end(),
                         [&](const Listener& listener) { return listener.id.get() == id; });
}

void RdmaCm::on_request(const Event& event)
{
    CallId id{event.id};
    Rail& rail = *listener_with(event.listener).rail;
    const auto setup = std::find_if(setups_.begin(), setups_.end(), [&](const auto& entry) {
        return !entry.second.is_calling && are_equal(entry.second.tokens.call, event.calling.token);
    });
    if (setup == setups_.end() &&
        std::find(expired_.begin(), expired_.end(), event.calling.token) != expired_.end()) {
        rdma_reject(event.id, nullptr, 0);
        return;
    }
    QueuePair* qp = nullptr;
    try {
        if (setup == setups_.end()) {
            on_stranger_();
            throw Error(EACCES, "it has no token of a handshake that is under way");
        }
        check_is_on(*id, rail);
        qp = &setup->first->add_qp(rail, rail.index(), event.calling.is_first != 0);
        id->context = qp;
        qp->call_id = std::move(id);
        make_ready(*qp, event);

        const Calling answer{setup->second.tokens.answer, 0};
        rdma_conn_param terms = terms_for(*qp, answer);
        terms.responder_resources = std::min(terms.responder_resources, event.reads_in);
        terms.initiator_depth = std::min(terms.initiator_depth, event.reads_out);
        checked(rdma_accept(event.id, &terms), "accept a call");
        qp->on_connected();
    } catch (const Error& error) {
        log::warn(concat("dropped a caller on ", rail.adapter().text(), ": ", error.what()));
        rdma_reject(event.id, nullptr, 0);
        if (qp)
            qp->fail(error.what());
    }
}

void RdmaCm::on_progress(QueuePair& qp, const Event& event)
{
    // From then on the queue pair tells of faults, and the socket of the peer's end.
    const auto setup = setups_.find(&qp.qp_set());
    if (qp.state() != QueuePair::State::connecting || setup == setups_.end())
        return;
    const RailTokens& tokens = setup->second.tokens;
    qp.gives_up_at = Clock::now() + options_.call_time;

    if (event.type == RDMA_CM_EVENT_ADDR_RESOLVED) {
        check_is_on(*event.id, qp.rail());
        checked(rdma_resolve_route(event.id, milliseconds_in(options_.call_time / 2)),
                "find a path to the peer");
    } else if (event.type == RDMA_CM_EVENT_ROUTE_RESOLVED) {
        const Calling calling{tokens.call, qp.is_first()};
        rdma_conn_param terms = terms_for(qp, calling);
        checked(rdma_connect(event.id, &terms), "call the peer");
    } else if (event.type == RDMA_CM_EVENT_CONNECT_RESPONSE) {
        if (!are_equal(event.calling.token, tokens.answer))
            throw Error(EACCES, "something else has answered");
        make_ready(qp, event);
        checked(rdma_establish(event.id), "complete the call");
        qp.on_connected();
    } else if (event.type == RDMA_CM_EVENT_UNREACHABLE) {
        qp.gives_up_at = {};
    } else {
        throw Error(ECONNREFUSED, describe_failed_call(event.type, event.status));
    }
}

// ---- Queue pairs

rdma_conn_param RdmaCm::terms_for(const QueuePair& qp, const Calling& calling)
{
    const ibv_device_attr& limits = qp.rail().limits();
    return {.private_data = &calling,
            .private_data_len = sizeof calling,
            .responder_resources = reads_within(limits.max_qp_rd_atom),
            .initiator_depth = reads_within(limits.max_qp_init_rd_atom),
            .flow_control = 1,
            .retry_count = retries,
            .rnr_retry_count = not_ready_retries,
            .srq = 1,
            .qp_num = qp.queue_pair().qp_num};
}

// The path comes from the kernel. How long to try is this side's to decide, whatever the peer asks.
void RdmaCm::make_ready(QueuePair& qp, const Event& event) const
{
    if (event.reads_in == 0 || event.reads_out == 0)
        throw Error(EOPNOTSUPP, "the peer allows no RDMA reads");
    const ibv_device_attr& limits = qp.rail().limits();
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
        ibv_qp_attr attributes{};
        attributes.qp_state = state;
        int mask = 0;
        checked(rdma_init_qp_attr(event.id, &attributes, &mask), "read the path to the peer");
        mask &= 2 * IBV_QP_DEST_QPN - 1; // Some kernels add bits of their own.
        attributes.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
        attributes.max_dest_rd_atomic =
            std::min(reads_within(limits.max_qp_rd_atom), event.reads_in);
        attributes.max_rd_atomic =
            std::min(reads_within(limits.max_qp_init_rd_atom), event.reads_out);
        attributes.min_rnr_timer = not_ready_pause;
        attributes.rnr_retry = not_ready_retries;
        attributes.retry_cnt = retries;
        attributes.timeout = timeout_code(options_.patience);
        if (options_.dscp != 0 && !qp.rail().adapter().is_infiniband)
            attributes.ah_attr.grh.traffic_class = static_cast<std::uint8_t>(options_.dscp << 2);
        done(ibv_modify_qp(&qp.queue_pair(), &attributes, mask), "set up a queue pair");
    }
}

} // namespace weft::verbs
