// Stands between weft and rdma-core, makes a software device behave like other adapters, and
// records what it is asked for. verbs_test contains it; other programs preload libweft_shim.so.
//
// WEFT_TEST_ADAPTER, or pretend(), takes these words with commas between them:
//
//   no-srq            no shared receive queues, like irdma
//   no-windows        no memory windows
//   relaxed-only      no registration without relaxed ordering, like the latest mlx5 devices
//   coherent-atomics  atomics are said to be coherent with the processor's
//   mana              Microsoft's id, a max_msg_sz of 0, and IBV_SEND_INLINE is ignored
//   vendor=ID         the vendor's id
//   ece=OPTIONS       enhanced connection establishment, with these bits as the supported options
//   address-errors=N  the next N addresses cannot be resolved
//   route-errors=N    the next N routes cannot be resolved
//   silent=ADDRESS    connect requests to this IPv4 address get no answer
//   no-port-active    the event of a port that comes back is never delivered
//   record            fills the Record, which grows with every work request
#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <chrono>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace weft::test::shim {

// Adds to what the variable says, for this process and its future children. Aborts on a bad word.
void pretend(std::string_view words);

struct Request {
    std::size_t queue_pair; // An index into Record::queue_pairs.
    ibv_wr_opcode opcode;
    std::uint64_t size;
    std::uint64_t remote_address; // These two are set for reads and writes.
    std::uint32_t key;
    bool is_inline;
};

struct Registration {
    bool overlaps(std::span<const std::uint8_t> bytes) const
    {
        const auto other = reinterpret_cast<std::uintptr_t>(bytes.data());
        return start < other + bytes.size() && other < start + size;
    }

    std::uintptr_t start;
    std::size_t size;
    std::uint64_t address; // By which the adapter knows the start.
    unsigned access;
    const ibv_mr* handle; // Null once it is deregistered.
};

struct QueuePair {
    ibv_qp* handle;      // Null once it is destroyed.
    std::uint32_t depth; // Of its send queue, as asked for.
    std::uint32_t reads_allowed = 0;
    std::optional<std::uint32_t> ece_given{};  // What ibv_set_ece was passed.
    std::optional<std::uint32_t> ece_in_use{}; // When it became ready to receive.
};

struct ConnectRequest {
    std::chrono::steady_clock::time_point time;
    bool is_silenced;
    const rdma_cm_id* waiting; // Null once it has had an event, or is destroyed.
    bool is_abandoned = false; // It was destroyed first.
};

// Of all the endpoints of this process, oldest first.
struct Record {
    std::vector<Request> requests;
    std::vector<Registration> registrations;
    std::vector<QueuePair> queue_pairs;
    std::vector<ConnectRequest> connect_requests;
    std::size_t most_reads_in_flight = 0; // On one queue pair, and no more than it allows.
    std::size_t resolutions_failed = 0;
};

Record record();

// Empties Record::requests, and starts most_reads_in_flight anew.
void forget_requests();

// Posts the start of a recorded read again, unknown to weft. Its status appears once weft has
// polled the completion queue. A refusal breaks the queue pair.
void repeat_read(const Request& read, std::size_t queue_pair);
std::optional<ibv_wc_status> status_of_repeated_read();

// Gives weft's own next read the address and the key of a recorded one.
void misdirect_next_read(const Request& read);

// Keeps the next post from the adapter for good.
void drop_next_post();

// Hides the completion of the next read from weft, with all later ones of that queue pair, so that
// its transfer stays under way.
void hold_next_read();
bool is_holding_a_read();
void release_held_read();

// Keeps all that is posted to queue pairs made from now on from the adapter, until it is released.
void delay_new_queue_pairs();
bool is_delaying_a_request();
void release_delayed_requests();

// Sends each listener RDMA_CM_EVENT_ADDR_CHANGE, and returns how many there were. As after a bond's
// failover, no request reaches them any more.
std::size_t change_address_of_listeners();
std::size_t listener_count(); // Of those that requests do reach.

} // namespace weft::test::shim
