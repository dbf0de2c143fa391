#include "sim/messages.h"

#include "sim/blame.h"

namespace weft::sim {
namespace {

// Few tags, so that receives compete for messages.
std::uint64_t random_tag(Random& random)
{
    const std::uint64_t low = random.below(4);
    return low | random.below(2) << 63;
}

} // namespace

Messages::Messages(Random& random, Network& network)
    : random_(random), network_(network), masks_(1 + random.below(3 * Matcher::max_kinds)),
      models_(network.size()), in_flight_(network.ends().size())
{
    for (std::uint64_t& mask : masks_)
        mask = random.one_in(4) ? 0 : random.any();
}

// ---- Calls

void Messages::act(End& end)
{
    const std::uint64_t choice = random_.below(20);
    if (choice < 9) {
        send(end, random_.size_up_to(network_.shape().largest));
    } else if (choice < 16) {
        const bool is_tagged = !random_.one_in(4);
        post(make_receive(end, is_tagged, !is_tagged && random_.one_in(3)));
    } else if (choice < 18) {
        peek(end);
    } else if (!posted_.empty()) {
        claim_or_cancel(posted_[posted_.size() - 1 - random_.up_to(posted_.size() - 1)]);
    }
}

bool Messages::send(End& end, std::size_t size)
{
    const bool is_tagged = !random_.one_in(4);
    std::uint64_t flags = (is_tagged ? FI_TAGGED : FI_MSG) | FI_COMPLETION | FI_REMOTE_CQ_DATA;
    flags |= random_.pick<std::uint64_t>({0, 0, 0, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE});
    flags |= size <= inject_size && random_.one_in(2) ? FI_INJECT : 0;
    flags |= may_fence && random_.one_in(30) ? FI_FENCE : 0;
    return send(end, size, is_tagged ? random_tag(random_) : 0, flags);
}

bool Messages::send_tagged(End& end, std::size_t size, std::uint64_t tag, std::uint64_t flags)
{
    return send(end, size, tag, flags | FI_TAGGED | FI_COMPLETION | FI_REMOTE_CQ_DATA);
}

void Messages::receive_tagged(const End& end, std::uint64_t tag, bool is_directed)
{
    Posted& posted = make_receive(end, true, false);
    posted.tag = tag;
    posted.ignore = 0;
    posted.from = is_directed ? std::optional{end.far->rank} : std::nullopt;
    post(posted);
}

bool Messages::all_are_received() const
{
    return std::all_of(posted_.begin(), posted_.end(), std::mem_fn(&Posted::is_complete));
}

bool Messages::send(End& end, std::size_t size, std::uint64_t tag, std::uint64_t flags)
{
    ByteVector contents = noise(random_, size);
    ScatteredBytes buffer{random_, contents};
    // One that has to wait may be copied, and then goes as an inject does.
    const bool may_queue = end.peer.has_incomplete() || !end.peer.pending.empty();
    const bool needs_credit =
        size > ((flags & FI_INJECT) || may_queue ? inject_size : credit_free_max);
    Sent& sent =
        sent_.emplace_back(Sent{{end.rank, (flags & FI_TAGGED) != 0, tag, size, needs_credit},
                                end,
                                sent_.size(),
                                flags,
                                std::move(contents),
                                std::move(buffer)});
    const int result =
        network_.submit(end, SendRequest{sent.buffer.view(), sent.tag, sent.data, flags, &sent});
    if (result == -FI_EAGAIN) {
        sent_.pop_back();
        return false;
    }
    CHECK_EQ(result, 0);
    const bool has_query_behind_rts = (flags & FI_FENCE) && (flags & FI_MATCH_COMPLETE);
    if (end.peer.pending.queue.empty() && end.peer.sender.rts_end != end.peer.outbox.end() &&
        !has_query_behind_rts)
        sent.eager_end = end.peer.outbox.end();
    sent.accesses_before = end.accesses_started;
    in_flight_[end.index].push_back(&sent);
    if (flags & FI_INJECT)
        sent.buffer.scribble_and_free();
    return true;
}

Messages::Posted& Messages::make_receive(const End& end, bool is_tagged, bool is_multiple)
{
    const std::size_t largest = network_.shape().largest;
    const std::size_t size = random_.one_in(3) ? random_.up_to(largest) : largest;
    ModelReceive receive{.from = std::nullopt,
                         .is_tagged = is_tagged,
                         .tag = is_tagged ? random_tag(random_) : 0,
                         .ignore = is_tagged ? masks_[random_.below(masks_.size())] : 0,
                         .size = size};
    if (random_.one_in(2))
        receive.from = end.far->rank;
    if (is_multiple)
        receive.least_room = random_.up_to(largest / 4);
    return posted_.emplace_back(Posted{
        receive, end.rank, {random_, size, is_multiple ? 1 : 1 + random_.up_to(iov_limit - 1)}});
}

ReceiveRequest Messages::request_for(Posted& posted, std::uint64_t flags)
{
    const Peer* source = posted.from ? &network_[posted.rank].peers[*posted.from] : nullptr;
    return {flags & (FI_PEEK | FI_DISCARD) ? BufferView{} : posted.buffer.view(),
            {posted.tag, posted.ignore, source},
            flags | FI_COMPLETION | (posted.is_tagged ? FI_TAGGED : FI_MSG),
            &posted};
}

void Messages::post(Posted& posted)
{
    const ReceiveRequest request = request_for(posted, posted.least_room ? FI_MULTI_RECV : 0);
    models_[posted.rank].post(posted);
    if (const Peer* source = request.pattern.source; source && source->state == PeerState::failed)
        models_[posted.rank].withdraw(posted, source->error);

    Receiver& receiver = network_[posted.rank].engine.receiver();
    if (posted.least_room)
        receiver.post_multiple(request, *posted.least_room);
    else if (!receiver.try_post(request))
        receiver.post(request);
}

void Messages::peek(const End& end)
{
    Posted& posted = make_receive(end, true, false);
    const auto extra = random_.pick<std::uint64_t>({0, FI_CLAIM, FI_DISCARD});
    Node& node = end.node;
    CHECK_EQ(node.engine.receiver().peek(request_for(posted, FI_PEEK | extra)), 0);

    ModelMessage* expected = models_[end.rank].peek(posted);
    posted.is_complete = !expected || extra != FI_CLAIM;
    if (!expected) {
        const std::optional<Failure> failure = node.completions.pop_failure();
        CHECK(failure && failure->code == FI_ENOMSG && failure->entry.op_context == &posted);
        return;
    }
    CHECK_GT(node.completions.ready(), 0);
    const Completion completion = node.completions.pop();
    check_envelope(static_cast<Sent&>(*expected), completion.entry);
    CHECK_EQ(completion.entry.len, expected->size);
    CHECK_EQ(completion.source, expected->from);
    if (extra != 0)
        models_[end.rank].claim(*expected);
    expected->is_matched = static_cast<Sent*>(expected)->is_received = extra == FI_DISCARD;
    posted.claimed = extra == FI_CLAIM ? expected : nullptr;
}

void Messages::claim_or_cancel(Posted& posted)
{
    Node& node = network_[posted.rank];
    if (!node.is_running())
        return;
    if (!posted.claimed) {
        models_[posted.rank].withdraw(posted, FI_ECANCELED);
        return node.engine.receiver().cancel(&posted);
    }
    posted.discards = random_.one_in(4);
    posted.take(*std::exchange(posted.claimed, nullptr));
    const std::uint64_t flags = FI_CLAIM | (posted.discards ? FI_DISCARD : 0);
    CHECK_EQ(node.engine.receiver().claim(request_for(posted, flags)), 0);
}

bool Messages::wind_down(const std::function<void()>& after_call)
{
    const std::size_t first = wound_down_;
    for (; wound_down_ < posted_.size(); ++wound_down_) {
        claim_or_cancel(posted_[wound_down_]);
        after_call();
    }
    for (Rank rank = 0; rank < network_.size(); ++rank) {
        while (network_[rank].is_running() && !models_[rank].unexpected().empty()) {
            const auto& youngest = static_cast<const Sent&>(*models_[rank].unexpected().back());
            Posted& posted = make_receive(*youngest.end.far, youngest.is_tagged, false);
            posted.tag = youngest.tag;
            posted.from = youngest.from;
            post(posted);
            after_call();
        }
    }
    return posted_.size() > first;
}

// ---- News

void Messages::on_arrival(const End& end)
{
    std::list<Sent*>& queue = in_flight_[end.far->index];
    CHECK(!queue.empty());
    // The target does not count what goes by the direct path.
    if (!end.had_shortcut && !end.peer.has_ended()) {
        CHECK_GE(end.peer.count(Counter::served) + end.peer.count(Counter::denied),
                 queue.front()->accesses_before);
    }
    models_[end.rank].on_arrival(*queue.front());
    queue.pop_front();
}

void Messages::on_peer_failed(const End& end)
{
    models_[end.rank].withdraw_directed(end.far->rank, end.peer.error);
}

void Messages::on_closed(Rank rank)
{
    for (Posted& posted : posted_) {
        if (posted.rank == rank)
            posted.buffer.scribble_and_free();
    }
}

// ---- Checks

void Messages::check_entry(Rank rank, const Completion& completion, const Failure* failure)
{
    void* context = completion.entry.op_context;
    if (completion.entry.flags & (FI_RECV | FI_MULTI_RECV))
        return check_receive(*static_cast<Posted*>(context), completion, failure);
    CHECK(context); // Every send here asks for an entry of its own.
    CHECK_EQ(static_cast<Sent*>(context)->from, rank);
    check_send(*static_cast<Sent*>(context), failure);
}

// Of the messages before it between the same two nodes.
void Messages::check_earlier(const Sent& sent, const std::function<bool(const Sent&)>& holds) const
{
    for (const Sent& earlier : sent_) {
        if (&earlier == &sent)
            return;
        if (&earlier.end == &sent.end && !holds(earlier))
            test::fail(concat("message ", sent.data, " is ahead of ", earlier.data));
    }
}

void Messages::check_send(Sent& sent, const Failure* failure) const
{
    const test::Note note{"message", sent.data};
    CHECK(!std::exchange(sent.is_complete, true));
    sent.buffer.scribble_and_free();
    if (failure)
        return check_peer_is_to_blame(sent.end, *failure);
    sent.has_left = true;
    const Peer& peer = sent.end.peer;
    if (!peer.has_ended()) {
        const StreamPosition safe = peer.link.is_lossless ? peer.outbox.sent() : 0;
        CHECK_LE(sent.eager_end, std::max({safe, sent.end.transmitted, peer.sender.acknowledged}));
    }
    if ((sent.flags & FI_FENCE) && (sent.flags & FI_MATCH_COMPLETE))
        check_earlier(sent, [](const Sent& one) { return one.is_matched || !one.has_arrived; });
    if (sent.flags & FI_DELIVERY_COMPLETE)
        CHECK(sent.has_arrived);
    if (sent.flags & FI_MATCH_COMPLETE)
        CHECK(sent.is_matched);
}

void Messages::check_envelope(const Sent& sent, const fi_cq_tagged_entry& entry)
{
    CHECK_EQ(entry.data, sent.data);
    CHECK_EQ(entry.tag, sent.tag);
    CHECK_EQ(entry.flags & ~FI_MULTI_RECV,
             FI_RECV | FI_REMOTE_CQ_DATA | (sent.is_tagged ? FI_TAGGED : FI_MSG));
}

void Messages::check_receive(Posted& posted, const Completion& completion, const Failure* failure)
{
    const fi_cq_tagged_entry& entry = completion.entry;
    CHECK(!posted.is_complete);
    posted.is_complete = !posted.least_room || (entry.flags & FI_MULTI_RECV);
    posted.is_reported.resize(posted.placements.size());
    const auto all_are_reported = [&] {
        return std::count(posted.is_reported.begin(), posted.is_reported.end(), false) == 0;
    };
    if (!(entry.flags & FI_RECV)) {
        CHECK(!failure && posted.has_made_way && all_are_reported());
        return posted.buffer.scribble_and_free();
    }
    if (failure && !(entry.flags & FI_REMOTE_CQ_DATA)) {
        CHECK_EQ(failure->code, posted.withdrawn_with);
        CHECK(posted.is_complete && all_are_reported());
        if (failure->code != FI_ECANCELED)
            check_peer_is_to_blame(network_.end(posted.rank, posted.from.value()), *failure);
        return;
    }

    // The data is the message's number.
    Sent& sent = sent_.at(entry.data);
    sent.is_received = true;
    const auto placement = std::find_if(posted.placements.begin(), posted.placements.end(),
                                        [&](const auto& place) { return place.message == &sent; });
    CHECK(placement != posted.placements.end());
    auto is_reported = posted.is_reported[placement - posted.placements.begin()];
    CHECK(!is_reported);
    is_reported = true;
    CHECK(!posted.is_complete || (all_are_reported() && posted.withdrawn_with == 0));
    check_envelope(sent, entry);

    if (failure && failure->code != FI_ETRUNC) {
        check_peer_is_to_blame(*sent.end.far, *failure);
        CHECK(!(sent.has_left && (sent.flags & FI_DELIVERY_COMPLETE)));
        lost_to_closing_ += failure->code == FI_ESHUTDOWN ? 1 : 0;
    } else {
        CHECK(failure || completion.source == sent.from);
        check_earlier(sent, [](const Sent& one) { return one.is_received || !one.is_matched; });
        check_payload(posted, *placement, entry, failure);
    }
    if (posted.is_complete)
        posted.buffer.scribble_and_free();
}

void Messages::check_payload(const Posted& posted, const ModelReceive::Placement& placement,
                             const fi_cq_tagged_entry& entry, const Failure* failure)
{
    const auto& sent = static_cast<const Sent&>(*placement.message);
    const std::size_t stored = posted.discards ? 0 : std::min(sent.size, placement.room);
    CHECK_EQ(entry.len, posted.discards ? sent.size : stored);
    CHECK_EQ(failure != nullptr, entry.len < sent.size);
    CHECK(!failure || failure->overflow == sent.size - stored);

    const ByteVector contents = posted.buffer.contents();
    const Bytes place = Bytes{contents}.subspan(placement.offset);
    CHECK(same_bytes(place.first(stored), Bytes{sent.contents}.first(stored)));
    if (posted.least_room) {
        CHECK_EQ(entry.buf, static_cast<std::byte*>(posted.buffer.view().pieces[0].iov_base) +
                                placement.offset);
    } else if (const Bytes rest = place.subspan(stored); !rest.empty()) {
        CHECK(rest[0] == ScatteredBytes::untouched &&
              same_bytes(rest.first(rest.size() - 1), rest.subspan(1)));
    }
}

void Messages::check_budget(Rank rank) const
{
    CHECK_LE(models_[rank].payload_held(), network_.shape().unexpected_max);
}

void Messages::check_all_have_ended() const
{
    for (const Sent& sent : sent_) {
        const test::Note note{"message", sent.data};
        CHECK(sent.is_complete || !sent.end.node.is_running());
        CHECK(sent.has_arrived || sent.end.far->node.is_closed || sent.end.is_doomed);
    }
    for (const Posted& posted : posted_)
        CHECK(posted.is_complete || !network_[posted.rank].is_running());
}

} // namespace weft::sim
