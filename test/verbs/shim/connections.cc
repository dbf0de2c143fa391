// The connection manager's failures.
#include "state.h"

#include <cerrno>
#include <map>
#include <set>

namespace weft::test::shim {
namespace {

struct Connections {
    // Only the kernel can make a channel readable. So each invented event has a courier: an id on
    // the same channel that resolves an address of this host, and whose event is then replaced.
    std::map<rdma_cm_id*, rdma_cm_event> by_courier;
    std::set<rdma_cm_event*> unacknowledged;
    std::set<rdma_cm_id*> listeners;
    std::set<rdma_cm_id*> deaf_listeners;
};

Connections& connections()
{
    return lasting<Connections>();
}

// The id must be bound to an address.
void invent_event(rdma_cm_id* id, rdma_cm_event_type type, int status)
{
    constexpr int timeout_ms = 2000;
    rdma_cm_id* courier = nullptr;
    if (rdma_create_id(id->channel, &courier, nullptr, RDMA_PS_TCP) != 0)
        give_up("cannot create an id");
    {
        const auto held = lock();
        rdma_cm_event& event = connections().by_courier[courier];
        event.id = id;
        event.event = type;
        event.status = status;
    }
    sockaddr_in6 own = id->route.addr.src_sin6;
    own.sin6_port = 0; // IPv4 has it in the same place.
    auto* address = reinterpret_cast<sockaddr*>(&own);
    if (REAL_CM(rdma_resolve_addr)(courier, address, address, timeout_ms) != 0)
        give_up("cannot resolve an address of this host");
}

bool takes_failure(Pretence::Value& left)
{
    const auto held = lock();
    if (left == 0)
        return false;
    --left;
    ++locked_record().resolutions_failed;
    return true;
}

// Needs the lock.
void end_wait_of(const rdma_cm_id* id, bool is_abandoned)
{
    for (ConnectRequest& request : locked_record().connect_requests) {
        if (request.waiting == id) {
            request.waiting = nullptr;
            request.is_abandoned = is_abandoned;
        }
    }
}

// Returns what the caller is to see in its place, which may be nothing.
rdma_cm_event* filter(rdma_cm_event* event)
{
    auto held = lock();
    Connections& state = connections();
    rdma_cm_id* id = event->id;
    end_wait_of(id, false);
    const auto invented = state.by_courier.extract(id);
    const bool is_unheard = event->event == RDMA_CM_EVENT_CONNECT_REQUEST &&
                            state.deaf_listeners.contains(event->listen_id);
    if (!invented && !is_unheard)
        return event;
    rdma_cm_event* replacement = nullptr;
    if (invented)
        replacement = *state.unacknowledged.insert(new rdma_cm_event{invented.mapped()}).first;
    held.unlock();

    if (is_unheard)
        rdma_reject(id, nullptr, 0);
    REAL_CM(rdma_ack_cm_event)(event);
    REAL_CM(rdma_destroy_id)(id);
    return replacement;
}

} // namespace

// These two fail without the kernel's knowledge, so the id is left as a real failure leaves it.
SHIM_EXPORT int rdma_resolve_addr(rdma_cm_id* id, sockaddr* src_addr, sockaddr* dst_addr,
                                  int timeout_ms)
{
    if (!src_addr || !takes_failure(pretence().address_errors))
        return REAL_CM(rdma_resolve_addr)(id, src_addr, dst_addr, timeout_ms);
    if (!id->verbs && rdma_bind_addr(id, src_addr) != 0)
        return -1;
    invent_event(id, RDMA_CM_EVENT_ADDR_ERROR, -ETIMEDOUT);
    return 0;
}

SHIM_EXPORT int rdma_resolve_route(rdma_cm_id* id, int timeout_ms)
{
    if (!takes_failure(pretence().route_errors))
        return REAL_CM(rdma_resolve_route)(id, timeout_ms);
    invent_event(id, RDMA_CM_EVENT_ROUTE_ERROR, -ETIMEDOUT);
    return 0;
}

SHIM_EXPORT int rdma_connect(rdma_cm_id* id, rdma_conn_param* conn_param)
{
    const sockaddr_in& to = id->route.addr.dst_sin;
    const bool is_silenced =
        to.sin_family == AF_INET && to.sin_addr.s_addr == pretence().silent_address;
    if (pretence().records) {
        const auto held = lock();
        locked_record().connect_requests.push_back(
            {std::chrono::steady_clock::now(), is_silenced, id});
    }
    return is_silenced ? 0 : REAL_CM(rdma_connect)(id, conn_param);
}

SHIM_EXPORT int rdma_listen(rdma_cm_id* id, int backlog)
{
    const int result = REAL_CM(rdma_listen)(id, backlog);
    if (result == 0 && pretence().records) {
        const auto held = lock();
        connections().listeners.insert(id);
    }
    return result;
}

SHIM_EXPORT int rdma_destroy_id(rdma_cm_id* id)
{
    std::vector<rdma_cm_id*> couriers;
    {
        const auto held = lock();
        Connections& state = connections();
        end_wait_of(id, true);
        state.listeners.erase(id);
        state.deaf_listeners.erase(id);
        for (const auto& [courier, event] : state.by_courier) {
            if (event.id == id)
                couriers.push_back(courier);
        }
        for (rdma_cm_id* courier : couriers)
            state.by_courier.erase(courier);
    }
    for (rdma_cm_id* courier : couriers)
        REAL_CM(rdma_destroy_id)(courier);
    return REAL_CM(rdma_destroy_id)(id);
}

SHIM_EXPORT int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event)
{
    do {
        if (const int result = REAL_CM(rdma_get_cm_event)(channel, event))
            return result;
        *event = filter(*event);
    } while (!*event);
    return 0;
}

SHIM_EXPORT int rdma_ack_cm_event(rdma_cm_event* event)
{
    if (const auto held = lock(); connections().unacknowledged.erase(event) != 0) {
        delete event;
        return 0;
    }
    return REAL_CM(rdma_ack_cm_event)(event);
}

std::size_t change_address_of_listeners()
{
    std::set<rdma_cm_id*> listeners;
    {
        const auto held = lock();
        listeners.swap(connections().listeners);
        connections().deaf_listeners.insert(listeners.begin(), listeners.end());
    }
    for (rdma_cm_id* listener : listeners)
        invent_event(listener, RDMA_CM_EVENT_ADDR_CHANGE, 0);
    return listeners.size();
}

std::size_t listener_count()
{
    const auto held = lock();
    return connections().listeners.size();
}

} // namespace weft::test::shim
