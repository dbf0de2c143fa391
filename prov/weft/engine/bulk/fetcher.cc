#include "engine/bulk/fetcher.h"

namespace weft {
namespace {

using Carrier = FetchRange::Carrier;
using UnstartedList = List<Fetch, Unstarted>;

// Each may come back to be asked of the stream, as may the rest.
constexpr std::size_t most_ranges_on_path = most_stream_ranges / 2;

void read_body_into(Peer& peer, FetchRange& range)
{
    peer.inbound.range = &range;
    peer.inbound.destination = &range.into;
}

bool is_one_offloaded_read(const Fetch& fetch)
{
    return fetch.peer.link.offloads_reads && fetch.split == fetch.next &&
           fetch.end - fetch.next <= fetch.peer.bulk_path->largest_read();
}

} // namespace

// ---- Starting

void Fetcher::reserve(Peer& peer)
{
    fetches_.reserve(1);
    ranges_.reserve(2);
    reserve_frames(peer);
}

Fetch& Fetcher::start(Peer& peer, const Request& request, Fetch::Handler on_end)
{
    reserve(peer);
    Fetch& fetch =
        fetches_.make(peer, request.kind, request.loan, request.destination, std::move(on_end));
    FetcherState& state = peer.fetcher;
    state.fetches_.push_back(fetch);
    fetch.has_descriptor = request.has_descriptor;
    if (request.awaits_head && request.head > 0) {
        FetchRange& head = make_range(fetch, 0, request.head);
        head.carrier = Carrier::stream;
        state.on_stream_.push_front(head);
        read_body_into(peer, head);
    }
    fetch.next = std::min<std::uint64_t>(request.head, fetch.end);
    fetch.split = fetch.end - share_of_path(fetch, request.loan);

    if (fetch.next < fetch.split &&
        (!fetch.is_ordered() || (state.unstarted_.empty() && try_take_turn(fetch)))) {
        start_on_stream(fetch);
    } else if (fetch.next < fetch.end) {
        state.unannounced_.push_back(fetch);
        ++state.unannounced_count_;
        if (!is_one_offloaded_read(fetch)) // whose FIN will do
            announce(peer);
    }
    if (fetch.next < fetch.end || fetch.ranges.empty()) {
        state.unstarted_.push_back(fetch);
        ready_list_.add_urgent(peer);
    }
    return fetch;
}

std::size_t Fetcher::share_of_path(const Fetch& fetch, const LoanTicket& loan) const
{
    BulkPath* path = fetch.peer.bulk_path;
    if (!path || !fetch.remote || fetch.next == fetch.end)
        return 0;
    if (loan.is_on_device || !fetch.destination.is_plain()) {
        const bool is_between_devices = loan.is_on_device && fetch.destination.device_run();
        return is_between_devices && path->largest_device_read() > 0 ? fetch.end - fetch.next : 0;
    }
    return path->share_of(fetch.end - fetch.next,
                          loan.lends_to_others || lender_.records_in_use() > 0);
}

void Fetcher::announce(Peer& peer) const
{
    while (Fetch* fetch = peer.fetcher.unannounced_.front()) {
        ready_list_.answer(peer, FetchFrame{{FrameType::fetch}, 0, 0, fetch->loan_id});
        forget_announcement(*fetch);
    }
}

void Fetcher::forget_announcement(Fetch& fetch)
{
    if (List<Fetch, Unannounced>::is_listed(fetch)) {
        List<Fetch, Unannounced>::remove(fetch);
        --fetch.peer.fetcher.unannounced_count_;
    }
}

// For one frame, and the announcements that go before it.
void Fetcher::reserve_frames(Peer& peer)
{
    peer.outbox.reserve((peer.fetcher.unannounced_count_ + 1) * sizeof(FetchFrame));
}

void Fetcher::send_fin(Peer& peer, LoanId loan_id, unsigned flags) const
{
    announce(peer);
    ready_list_.answer(peer, FinFrame{prefix_for(FrameType::fin, 0, flags), loan_id});
}

void Fetcher::advance(Peer& peer)
{
    FetcherState& state = peer.fetcher;
    while (FetchRange* range = state.returned_.front()) {
        reserve_frames(peer);
        state.returned_.remove(*range);
        ask_stream(*range);
    }
    for (Fetch* fetch = nullptr; (fetch = state.unstarted_.front()) && try_start_ranges(*fetch);) {
        state.unstarted_.remove(*fetch);
        if (fetch->ranges.empty())
            finish(*fetch);
    }
}

// Returns whether it has none left to start.
bool Fetcher::try_start_ranges(Fetch& fetch)
{
    while (fetch.next < fetch.end) {
        if (!fetch.peer.bulk_path || !fetch.remote)
            fetch.split = fetch.end;
        if (fetch.is_ordered() && !try_take_turn(fetch))
            return false;
        if (fetch.next < fetch.split)
            start_on_stream(fetch);
        else if (!try_start_on_path(fetch))
            return false;
    }
    return true;
}

// The stream keeps the order of those that it carries alone. Any other has to wait for them all.
bool Fetcher::try_take_turn(Fetch& fetch)
{
    FetcherState& state = fetch.peer.fetcher;
    if (fetch.has_turn)
        return true;
    const bool uses_path = fetch.split < fetch.end;
    if ((uses_path ? state.turns_ : state.turns_on_path_) > 0)
        return false;
    fetch.has_turn = true;
    fetch.uses_path = uses_path;
    ++state.turns_;
    state.turns_on_path_ += uses_path ? 1 : 0;
    return true;
}

FetchRange& Fetcher::make_range(Fetch& fetch, std::uint64_t offset, std::uint64_t size)
{
    FetchRange& range = ranges_.make(fetch, offset, size);
    range.into = fetch.destination;
    range.into.skip(offset);
    range.into.limit_to(size);
    fetch.ranges.push_back(range);
    return range;
}

void Fetcher::start_on_stream(Fetch& fetch)
{
    reserve_frames(fetch.peer);
    ask_stream(make_range(fetch, fetch.next, fetch.split - fetch.next));
    fetch.next = fetch.split;
}

void Fetcher::ask_stream(FetchRange& range) const
{
    Peer& peer = range.fetch.peer;
    forget_announcement(range.fetch);
    announce(peer);
    range.carrier = Carrier::stream;
    peer.fetcher.on_stream_.push_back(range);
    if (peer.awaits_unexpected_chunks())
        ready_list_.awaited().include(peer);
    ready_list_.answer(
        peer, FetchFrame{{FrameType::fetch}, range.offset, range.size, range.fetch.loan_id});
}

// Returns false if it has to wait for room.
bool Fetcher::try_start_on_path(Fetch& fetch)
{
    BulkPath& path = *fetch.peer.bulk_path;
    if (fetch.ranges_on_path == most_ranges_on_path)
        return false;
    const bool is_plain = fetch.destination.is_plain();
    FetchRange& range =
        make_range(fetch, fetch.next, is_plain ? path.largest_read() : path.largest_device_read());
    std::array<iovec, iov_limit> storage;
    range.into.limit_to(fetch.end - fetch.next);
    range.size = is_plain ? range.into.peek(SIZE_MAX, storage).size : range.into.remaining();
    range.into.limit_to(range.size);
    range.from = {fetch.remote.address + range.offset, fetch.remote.key};
    range.kind = fetch.kind;
    range.has_descriptor = fetch.has_descriptor;
    if (const ReadStart start = path.start_read(range); start != ReadStart::started) {
        destroy(range);
        if (start == ReadStart::declined)
            fetch.remote = {};
        return start == ReadStart::declined;
    }
    range.carrier = Carrier::path;
    fetch.peer.fetcher.on_path_.push_back(range);
    ++fetch.ranges_on_path;
    fetch.split = fetch.next += range.size;
    return true;
}

// ---- The stream

void Fetcher::on_chunk(Peer& peer, const ChunkFrame& frame)
{
    FetchRange* range = peer.fetcher.on_stream_.front();
    const std::uint32_t size = frame.prefix.body_size;
    if (!range || frame.loan_id != range->fetch.loan_id || frame.offset != range->offset ||
        size == 0 || size > range->size) {
        throw Error(FI_EIO, "it sent ", size, " bytes for offset ", frame.offset, " of payload ",
                    frame.loan_id, ", which are not the next that were asked for");
    }
    read_body_into(peer, *range);
}

void Fetcher::on_body(FetchRange& range, std::size_t size)
{
    range.offset += size;
    range.size -= size;
    if (range.size == 0)
        end_range(range);
}

void Fetcher::on_revocation(Peer& peer, const DenialFrame& frame)
{
    FetchRange* range = peer.fetcher.on_stream_.front();
    if (!range || frame.id != range->fetch.loan_id || range->fetch.kind != PayloadKind::reply)
        throw Error(FI_EIO, "it revoked payload ", frame.id, ", which is not the next reply");
    range->fetch.denial = frame;
    discard(range->fetch);
    end_range(*range);
}

// ---- The bulk path

void Fetcher::on_read(RangeRead& read, bool has_succeeded)
{
    auto& range = static_cast<FetchRange&>(read);
    ready_list_.add_urgent(range.fetch.peer);
    has_succeeded ? end_range(range) : give_back(range);
}

void Fetcher::give_back(FetchRange& range)
{
    take_from_carrier(range);
    range.fetch.remote = {};
    range.fetch.peer.fetcher.returned_.push_back(range);
}

void Fetcher::halt_path(Peer& peer)
{
    if (BulkPath* path = std::exchange(peer.bulk_path, nullptr))
        path->withdraw();
    peer.fetcher.on_path_.for_each(give_back);
}

// ---- Ending

void Fetcher::discard(Fetch& fetch)
{
    Peer& peer = fetch.peer;
    fetch.next = fetch.split = fetch.end;
    fetch.ranges.for_each([&](FetchRange& range) {
        if (range.carrier == Carrier::path)
            peer.bulk_path->cancel(range);
        if (range.carrier == Carrier::stream)
            range.into = {};
        else
            destroy(range);
    });
    UnstartedList::exclude(fetch);
    if (fetch.ranges.empty())
        peer.fetcher.unstarted_.push_front(fetch);
    ready_list_.add_urgent(peer);
}

void Fetcher::take_from_carrier(FetchRange& range)
{
    range.fetch.ranges_on_path -= range.carrier == Carrier::path ? 1 : 0;
    range.carrier = Carrier::none;
    List<FetchRange>::exclude(range);
}

void Fetcher::destroy(FetchRange& range)
{
    take_from_carrier(range);
    range.fetch.ranges.remove(range);
    ranges_.destroy(range);
}

void Fetcher::end_range(FetchRange& range)
{
    Fetch& fetch = range.fetch;
    destroy(range);
    if (fetch.ranges.empty() && fetch.next == fetch.end)
        finish(fetch);
}

void Fetcher::finish(Fetch& fetch)
{
    Peer& peer = fetch.peer;
    const LoanId loan_id = fetch.loan_id;
    const std::optional<DenialFrame> denial = fetch.denial;
    const Fetch::Handler on_end = std::move(fetch.on_end);
    destroy(fetch);
    on_end(denial ? &*denial : nullptr);
    send_fin(peer, loan_id);
}

void Fetcher::destroy(Fetch& fetch)
{
    FetcherState& state = fetch.peer.fetcher;
    state.turns_ -= fetch.has_turn ? 1 : 0;
    state.turns_on_path_ -= fetch.uses_path ? 1 : 0;
    state.fetches_.remove(fetch);
    UnstartedList::exclude(fetch);
    forget_announcement(fetch);
    fetches_.destroy(fetch);
}

void Fetcher::on_lost(Peer& peer)
{
    peer.inbound.range = nullptr;
    peer.fetcher.fetches_.for_each([&](Fetch& fetch) {
        fetch.ranges.for_each([&](FetchRange& range) { destroy(range); });
        destroy(fetch);
    });
}

} // namespace weft
