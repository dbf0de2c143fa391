#include "sim/application.h"

#include "support/check.h"

namespace weft::sim {
namespace {

constexpr std::size_t largest = 40_KiB;
constexpr std::byte untouched{0xee};

// Few tags, so that receives compete for messages.
std::uint64_t random_tag(Random& random)
{
    return random.below(4) | random.below(2) << 63;
}

} // namespace

ScatteredBytes::ScatteredBytes(Random& random, std::size_t size, std::size_t piece_count)
    : size_(size)
{
    for (; piece_count > 0; --piece_count) {
        auto& piece =
            storage_.emplace_back(piece_count == 1 ? size : random.up_to(size), untouched);
        pieces_.push_back({piece.data(), piece.size()});
        size -= piece.size();
    }
}

std::vector<std::byte> ScatteredBytes::contents() const
{
    std::vector<std::byte> all;
    for (const auto& piece : storage_)
        all.insert(all.end(), piece.begin(), piece.end());
    return all;
}

void ScatteredBytes::scribble_and_free()
{
    for (auto& piece : storage_)
        std::fill(piece.begin(), piece.end(), std::byte{0xdd});
#ifdef __SANITIZE_ADDRESS__
    storage_.clear(); // Otherwise they stay, so that a late read is sure to find the scribble.
#endif
}

Application::Application(Random& random, Network& network)
    : random_(random), network_(network), masks_(1 + random.below(3 * Matcher::max_kinds)),
      models_(network.size()), is_closed_(network.size()),
      in_flight_(network.size() * network.size())
{
    for (std::uint64_t& mask : masks_)
        mask = random.one_in(4) ? 0 : random.any();
    network.on_arrival = [this](Rank from, Rank to) {
        std::deque<Sent*>& queue = in_flight_[from * network_.size() + to];
        CHECK(!queue.empty());
        models_[to].on_arrival(*queue.front());
        queue.pop_front();
    };
}

// ---- Calls

void Application::act(Rank rank)
{
    if (is_closed_[rank])
        return;
    const std::uint64_t choice = random_.below(20);
    if (choice < 9) {
        send(rank, random_.below(network_.size()));
    } else if (choice < 16) {
        const bool is_tagged = !random_.one_in(4);
        post(make_receive(rank, is_tagged, !is_tagged && random_.one_in(3)));
    } else if (choice < 18) {
        peek(rank);
    } else if (!posted_.empty()) {
        Posted& earlier = posted_[posted_.size() - 1 - random_.up_to(posted_.size() - 1)];
        earlier.claimed ? claim(earlier) : cancel(earlier);
    }
}

void Application::send(Rank from, Rank to)
{
    const bool is_tagged = !random_.one_in(4);
    const std::size_t size = random_.up_to(largest);
    std::uint64_t flags = (is_tagged ? FI_TAGGED : FI_MSG) | FI_COMPLETION | FI_REMOTE_CQ_DATA;
    flags |= random_.pick<std::uint64_t>({0, 0, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE});
    flags |= size <= inject_size && random_.one_in(2) ? FI_INJECT : 0;

    Sent& sent =
        sent_.emplace_back(Sent{{from, is_tagged, is_tagged ? random_tag(random_) : 0, size},
                                to,
                                sent_.size(),
                                flags,
                                std::vector<std::byte>(size),
                                {random_, size, 1 + random_.below(iov_limit)}});
    std::uint64_t noise = random_.any();
    for (std::byte& byte : sent.contents)
        byte = static_cast<std::byte>((noise = noise * 6364136223846793005 + 1) >> 56);
    Cursor{sent.buffer.view()}.write(sent.contents);

    Node& node = network_[from];
    const int result = node.engine.dispatcher().submit(
        node.peers[to], SendRequest{sent.buffer.view(), sent.tag, sent.data, flags, &sent});
    if (result == -FI_EAGAIN)
        return sent_.pop_back();
    CHECK_EQ(result, 0);
    in_flight_[from * network_.size() + to].push_back(&sent);
    exempt_bytes_ += size <= inject_size ? size : 0;
    if (flags & FI_INJECT)
        sent.buffer.scribble_and_free();
}

Application::Posted& Application::make_receive(Rank rank, bool is_tagged, bool is_multiple)
{
    const std::size_t size = random_.one_in(3) ? random_.up_to(largest) : largest;
    ModelReceive receive{.from = std::nullopt,
                         .is_tagged = is_tagged,
                         .tag = is_tagged ? random_tag(random_) : 0,
                         .ignore = is_tagged ? masks_[random_.below(masks_.size())] : 0,
                         .size = size};
    if (random_.one_in(2))
        receive.from = random_.below(network_.size());
    if (is_multiple)
        receive.least_room = random_.up_to(largest / 4);
    return posted_.emplace_back(
        Posted{receive, rank, {random_, size, is_multiple ? 1 : 1 + random_.below(iov_limit)}});
}

ReceiveRequest Application::request_for(Posted& posted, std::uint64_t flags)
{
    const Peer* source = posted.from ? &network_[posted.rank].peers[*posted.from] : nullptr;
    return {flags & (FI_PEEK | FI_DISCARD) ? BufferView{} : posted.buffer.view(),
            {posted.tag, posted.ignore, source},
            flags | FI_COMPLETION | (posted.is_tagged ? FI_TAGGED : FI_MSG),
            &posted};
}

void Application::post(Posted& posted)
{
    models_[posted.rank].post(posted);
    Receiver& receiver = network_[posted.rank].engine.receiver();
    if (posted.least_room)
        receiver.post_multiple(request_for(posted, FI_MULTI_RECV), *posted.least_room);
    else if (!receiver.try_post(request_for(posted, 0)))
        receiver.post(request_for(posted, 0));
}

void Application::peek(Rank rank)
{
    check_completions();
    Posted& posted = make_receive(rank, true, false);
    const auto extra = random_.pick<std::uint64_t>({0, FI_CLAIM, FI_DISCARD});
    Node& node = network_[rank];
    CHECK_EQ(node.engine.receiver().peek(request_for(posted, FI_PEEK | extra)), 0);

    ModelMessage* expected = models_[rank].peek(posted);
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
        models_[rank].claim(*expected);
    expected->is_matched = extra == FI_DISCARD;
    posted.claimed = extra == FI_CLAIM ? expected : nullptr;
}

void Application::claim(Posted& posted)
{
    if (is_closed_[posted.rank])
        return;
    posted.discards = random_.one_in(4);
    posted.take(*std::exchange(posted.claimed, nullptr));
    Receiver& receiver = network_[posted.rank].engine.receiver();
    CHECK_EQ(receiver.claim(request_for(posted, FI_CLAIM | (posted.discards ? FI_DISCARD : 0))), 0);
}

void Application::cancel(Posted& posted)
{
    models_[posted.rank].cancel(posted);
    network_[posted.rank].engine.receiver().cancel(&posted);
}

void Application::close(Rank rank)
{
    check_completions();
    is_closed_[rank] = true;
    Node& node = network_[rank];
    node.engine.close();
    for (Peer& peer : node.peers)
        node.engine.take_leave(peer);
    for (Posted& posted : posted_) {
        if (posted.rank == rank)
            posted.buffer.scribble_and_free();
    }
}

void Application::finish()
{
    network_.settle();
    for (Posted& posted : posted_)
        posted.claimed ? claim(posted) : cancel(posted);
    for (Rank rank = 0; rank < network_.size(); ++rank) {
        while (!is_closed_[rank] && !models_[rank].unexpected().empty()) {
            const ModelMessage& youngest = *models_[rank].unexpected().back();
            Posted& posted = make_receive(rank, youngest.is_tagged, false);
            posted.tag = youngest.tag;
            posted.from = youngest.from;
            post(posted);
        }
    }
    network_.settle();
    check_completions();

    for (const Sent& sent : sent_) {
        const test::Note note{"message", sent.data};
        CHECK(sent.is_complete || is_closed_[sent.from]);
        CHECK(sent.has_arrived || is_closed_[sent.to]);
    }
    for (const Posted& posted : posted_)
        CHECK(posted.is_complete || is_closed_[posted.rank]);
}

// ---- Checks

void Application::check_completions()
{
    for (Rank rank = 0; rank < network_.size(); ++rank) {
        Completions& completions = network_[rank].completions;
        while (completions.ready() > 0 || completions.has_failure()) {
            CHECK(!is_closed_[rank]);
            if (completions.ready() > 0) {
                const Completion& completion = completions.pop();
                check_entry(completion.entry, completion.source, nullptr);
            } else {
                const Failure failure = completions.pop_failure().value();
                check_entry(failure.entry, FI_ADDR_NOTAVAIL, &failure);
            }
        }
    }
}

void Application::check_entry(const fi_cq_tagged_entry& entry, fi_addr_t source,
                              const Failure* failure)
{
    const test::Note note{"error text", failure ? failure->text : ""};
    if (entry.flags & FI_RECV)
        check_receive(*static_cast<Posted*>(entry.op_context), entry, source, failure);
    else if (entry.op_context)
        check_send(*static_cast<Sent*>(entry.op_context), failure);
    else
        test::fail("an entry has no context");
}

void Application::check_send(Sent& sent, const Failure* failure)
{
    const test::Note note{"message", sent.data};
    CHECK(!std::exchange(sent.is_complete, true));
    sent.buffer.scribble_and_free();
    if (failure) {
        CHECK(is_closed_[sent.to] && failure->code == FI_ESHUTDOWN);
        return;
    }
    if (sent.flags & FI_DELIVERY_COMPLETE)
        CHECK(sent.has_arrived);
    if (sent.flags & FI_MATCH_COMPLETE)
        CHECK(sent.is_matched);
}

void Application::check_envelope(const Sent& sent, const fi_cq_tagged_entry& entry)
{
    CHECK_EQ(entry.data, sent.data);
    CHECK_EQ(entry.tag, sent.tag);
    CHECK_EQ(entry.flags & ~FI_MULTI_RECV,
             FI_RECV | FI_REMOTE_CQ_DATA | (sent.is_tagged ? FI_TAGGED : FI_MSG));
}

void Application::check_receive(Posted& posted, const fi_cq_tagged_entry& entry, fi_addr_t source,
                                const Failure* failure)
{
    CHECK(!posted.is_complete);
    posted.is_complete = !posted.least_room || (entry.flags & FI_MULTI_RECV);
    posted.is_reported.resize(posted.placements.size());
    const auto all_are_reported = [&] {
        return std::count(posted.is_reported.begin(), posted.is_reported.end(), false) == 0;
    };
    if (failure && failure->code == FI_ECANCELED) {
        CHECK(posted.is_cancelled && posted.is_complete && all_are_reported());
        return;
    }

    // The data is the message's number.
    const Sent& sent = sent_.at(entry.data);
    const auto placement = std::find_if(posted.placements.begin(), posted.placements.end(),
                                        [&](const auto& place) { return place.message == &sent; });
    CHECK(placement != posted.placements.end());
    auto is_reported = posted.is_reported[placement - posted.placements.begin()];
    CHECK(!is_reported);
    is_reported = true;
    CHECK(!posted.is_complete || (all_are_reported() && !posted.is_cancelled));
    check_envelope(sent, entry);
    if (failure && failure->code == FI_ESHUTDOWN) {
        CHECK(is_closed_[sent.from]);
        ++lost_messages_;
        return;
    }

    const std::size_t stored = posted.discards ? 0 : std::min(sent.size, placement->room);
    CHECK_EQ(entry.len, posted.discards ? sent.size : stored);
    if (entry.len < sent.size)
        CHECK(failure && failure->code == FI_ETRUNC && failure->overflow == sent.size - stored);
    else
        CHECK(!failure && source == sent.from);

    const std::vector<std::byte> contents = posted.buffer.contents();
    const std::byte* place = contents.data() + placement->offset;
    CHECK(std::equal(place, place + stored, sent.contents.data()));
    if (posted.least_room) {
        CHECK_EQ(entry.buf, static_cast<std::byte*>(posted.buffer.view().pieces[0].iov_base) +
                                placement->offset);
    } else {
        CHECK(std::all_of(place + stored, place + posted.size,
                          [](std::byte byte) { return byte == untouched; }));
    }
    if (posted.is_complete)
        posted.buffer.scribble_and_free();
}

} // namespace weft::sim
