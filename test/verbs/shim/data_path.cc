// Work requests and their completions.
#include "state.h"

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <utility>

namespace weft::test::shim {
namespace {

constexpr std::uint64_t repeated_read_id = 0x7265'7065'6174'6564;

// A request that weft cannot yet know to be complete.
struct Unfinished {
    bool is_read;
    bool is_signaled;
};

struct Withheld {
    ibv_cq* queue;
    ibv_wc completion;
};

// A copy of a request, with all that the caller may reuse once it has posted that.
struct Delayed {
    std::size_t queue_pair;
    ibv_send_wr request;
    std::vector<ibv_sge> pieces;
    std::vector<std::vector<std::uint8_t>> inlined{};
};

struct DataPath {
    std::map<const ibv_context*, ibv_context_ops> drivers;
    std::map<std::size_t, std::deque<Unfinished>> unfinished; // By queue pair.

    std::array<std::uint8_t, 8> landing{}; // Of the repeated read.
    ibv_mr* landing_key = nullptr;
    std::optional<ibv_wc_status> repeated_status;
    std::optional<Request> misdirection;
    bool drops_next_post = false;

    bool is_holding = false;
    std::optional<std::size_t> held_pair;
    std::deque<Withheld> withheld;

    std::optional<std::size_t> first_delayed_pair;
    std::deque<Delayed> delayed;
};

DataPath& path()
{
    return lasting<DataPath>();
}

bool is_supported(const ibv_send_wr& request)
{
    return !pretence().no_windows ||
           (request.opcode != IBV_WR_BIND_MW && request.opcode != IBV_WR_LOCAL_INV &&
            request.opcode != IBV_WR_SEND_WITH_INV);
}

void note_request(std::size_t pair, const ibv_send_wr& request)
{
    Record& all = locked_record();
    const bool is_inline = (request.send_flags & IBV_SEND_INLINE) != 0;
    Request& noted = all.requests.emplace_back(Request{pair, request.opcode, 0, 0, 0, is_inline});
    const bool is_read = request.opcode == IBV_WR_RDMA_READ;
    if (is_read || request.opcode == IBV_WR_RDMA_WRITE) {
        noted.remote_address = request.wr.rdma.remote_addr;
        noted.key = request.wr.rdma.rkey;
    }
    for (int piece = 0; piece < request.num_sge; ++piece)
        noted.size += request.sg_list[piece].length;

    std::deque<Unfinished>& queue = path().unfinished[pair];
    queue.push_back({is_read, (request.send_flags & IBV_SEND_SIGNALED) != 0});
    const auto reads = std::min<std::size_t>(
        std::count_if(queue.begin(), queue.end(), [](Unfinished one) { return one.is_read; }),
        all.queue_pairs[pair].reads_allowed);
    all.most_reads_in_flight = std::max(all.most_reads_in_flight, reads);
}

void delay(std::size_t pair, const ibv_send_wr& request)
{
    Delayed& copy = path().delayed.emplace_back(
        Delayed{pair, request, {request.sg_list, request.sg_list + request.num_sge}});
    copy.request.next = nullptr;
    copy.request.sg_list = copy.pieces.data();
    if (!(request.send_flags & IBV_SEND_INLINE))
        return;
    for (ibv_sge& piece : copy.pieces) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): verbs has addresses as integers.
        const auto* start = reinterpret_cast<const std::uint8_t*>(piece.addr);
        piece.addr = reinterpret_cast<std::uintptr_t>(
            copy.inlined.emplace_back(start, start + piece.length).data());
    }
}

int post_to_driver(ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** refused)
{
    const auto post = path().drivers.at(qp->context).post_send;
    if (!pretence().mana)
        return post(qp, first, refused);
    for (ibv_send_wr* request = first; request; request = request->next) {
        ibv_send_wr alone = *request;
        alone.next = nullptr;
        alone.send_flags &= ~unsigned{IBV_SEND_INLINE};
        if (const int error = post(qp, &alone, refused)) {
            *refused = request;
            return error;
        }
    }
    return 0;
}

int post_send(ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** refused)
{
    const auto held = lock();
    if (std::exchange(path().drops_next_post, false))
        return 0;
    for (ibv_send_wr* request = first; request; request = request->next) {
        if (!is_supported(*request))
            give_up("a window is bound or invalidated on an adapter that has none");
        if (auto& wrong = path().misdirection; wrong && request->opcode == IBV_WR_RDMA_READ) {
            request->wr.rdma.remote_addr = wrong->remote_address;
            request->wr.rdma.rkey = wrong->key;
            wrong.reset();
        }
    }
    const auto pair = find_queue_pair(qp);
    const bool is_delayed = pair && *pair >= path().first_delayed_pair.value_or(SIZE_MAX);
    const int error = is_delayed ? 0 : post_to_driver(qp, first, refused);
    if (pair) {
        const ibv_send_wr* end = error != 0 ? *refused : nullptr;
        for (const ibv_send_wr* request = first; request && request != end;
             request = request->next) {
            note_request(*pair, *request);
            if (is_delayed)
                delay(*pair, *request);
        }
    }
    return error;
}

std::optional<std::size_t> queue_pair_of(const ibv_cq* queue, const ibv_wc& completion)
{
    for (const QueuePair& pair : locked_record().queue_pairs) {
        if (pair.handle && pair.handle->context == queue->context &&
            pair.handle->qp_num == completion.qp_num)
            return find_queue_pair(pair.handle);
    }
    return std::nullopt;
}

// Returns whether the requests that it completes include a read.
bool retire(std::deque<Unfinished>& queue, const ibv_wc& completion)
{
    if (completion.status != IBV_WC_SUCCESS)
        queue.clear();
    else if (completion.opcode & IBV_WC_RECV)
        return false;
    bool has_read = false;
    for (bool is_last = false; !is_last && !queue.empty(); queue.pop_front()) {
        has_read |= queue.front().is_read;
        is_last = queue.front().is_signaled;
    }
    return has_read;
}

// Returns whether weft is to see it now.
bool note_completion(ibv_cq* queue, const ibv_wc& completion)
{
    DataPath& state = path();
    if (state.landing_key && completion.wr_id == repeated_read_id) {
        state.repeated_status = completion.status;
        return false;
    }
    const auto pair = queue_pair_of(queue, completion);
    if (!pair)
        return true;
    if (retire(state.unfinished[*pair], completion) && state.is_holding && !state.held_pair)
        state.held_pair = pair;
    if (state.held_pair != pair)
        return true;
    state.withheld.push_back({queue, completion});
    return false;
}

int take_released(const ibv_cq* queue, int room, ibv_wc* completions)
{
    std::deque<Withheld>& withheld = path().withheld;
    int count = 0;
    while (!path().is_holding && count < room && !withheld.empty() &&
           withheld.front().queue == queue) {
        completions[count++] = withheld.front().completion;
        withheld.pop_front();
    }
    return count;
}

int poll_cq(ibv_cq* queue, int room, ibv_wc* completions)
{
    const auto held = lock();
    const auto poll_driver = path().drivers.at(queue->context).poll_cq;
    int kept = take_released(queue, room, completions);
    // A caller that gets fewer than it has room for takes the queue to be empty.
    for (bool may_have_more = true; may_have_more && kept < room;) {
        const int count = poll_driver(queue, room - kept, completions + kept);
        if (count < 0)
            return count;
        may_have_more = count == room - kept;
        for (const ibv_wc& completion : std::span{completions + kept, completions + kept + count}) {
            if (note_completion(queue, completion))
                completions[kept++] = completion;
        }
    }
    return kept;
}

} // namespace

// Unless there is something to see or to refuse, the lock would only hide weft's own races.
void intercept_data_path(ibv_context& context)
{
    if (!pretence().records && !pretence().no_windows && !pretence().mana)
        return;
    const auto held = lock();
    path().drivers[&context] = context.ops;
    context.ops.post_send = post_send;
    if (pretence().records)
        context.ops.poll_cq = poll_cq;
}

void repeat_read(const Request& read, std::size_t queue_pair)
{
    const auto held = lock();
    DataPath& state = path();
    ibv_qp* qp = locked_record().queue_pairs.at(queue_pair).handle;
    if (!qp || state.landing_key)
        give_up("the queue pair is gone, or the last repeated read has not been asked about");
    const auto address = reinterpret_cast<std::uintptr_t>(state.landing.data());
    state.landing_key = REAL_VERB(ibv_reg_mr_iova2)(
        qp->pd, state.landing.data(), state.landing.size(), address, IBV_ACCESS_LOCAL_WRITE);
    if (!state.landing_key)
        give_up("cannot register memory for a repeated read");

    ibv_sge piece{address, static_cast<std::uint32_t>(state.landing.size()),
                  state.landing_key->lkey};
    ibv_send_wr request{};
    request.wr_id = repeated_read_id;
    request.sg_list = &piece;
    request.num_sge = 1;
    request.opcode = IBV_WR_RDMA_READ;
    request.send_flags = IBV_SEND_SIGNALED;
    request.wr.rdma.remote_addr = read.remote_address;
    request.wr.rdma.rkey = read.key;
    ibv_send_wr* refused = nullptr;
    state.repeated_status.reset();
    if (state.drivers.at(qp->context).post_send(qp, &request, &refused) != 0)
        give_up("cannot post a repeated read");
}

std::optional<ibv_wc_status> status_of_repeated_read()
{
    const auto held = lock();
    DataPath& state = path();
    if (state.repeated_status && state.landing_key) {
        REAL_VERB(ibv_dereg_mr)(state.landing_key);
        state.landing_key = nullptr;
    }
    return state.repeated_status;
}

void misdirect_next_read(const Request& read)
{
    const auto held = lock();
    path().misdirection = read;
}

void drop_next_post()
{
    const auto held = lock();
    path().drops_next_post = true;
}

void hold_next_read()
{
    const auto held = lock();
    path().is_holding = true;
}

bool is_holding_a_read()
{
    const auto held = lock();
    return path().held_pair.has_value();
}

void release_held_read()
{
    const auto held = lock();
    path().is_holding = false;
    path().held_pair.reset();
}

void delay_new_queue_pairs()
{
    const auto held = lock();
    path().first_delayed_pair = locked_record().queue_pairs.size();
}

bool is_delaying_a_request()
{
    const auto held = lock();
    return !path().delayed.empty();
}

void release_delayed_requests()
{
    const auto held = lock();
    for (Delayed& one : path().delayed) {
        ibv_qp* qp = locked_record().queue_pairs[one.queue_pair].handle;
        ibv_send_wr* refused = nullptr;
        if (qp && post_to_driver(qp, &one.request, &refused) != 0)
            give_up("cannot post a delayed request");
    }
    path().delayed.clear();
    path().first_delayed_pair.reset();
}

} // namespace weft::test::shim
