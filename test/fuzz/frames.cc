// The frame parser, and all of the engine behind it. An input is a list of moves: bytes from a
// suspect peer, calls of the application, and resets. An honest peer is in mid-transfer throughout.
#include "base/error.h"
#include "fuzz/application.h"
#include "support/short_path.h"

namespace weft::fuzz {
namespace {

enum class Move : std::uint8_t {
    feed,
    place,
    serve,
    repeat, // the bytes that came last, so many times
    drain,
    reset,
    receive,
    send,
    access,
    close_region,
    close,
    count,
};

struct Step {
    Move move;
    std::uint8_t variant;
    std::uint16_t size;
};

// Bits of the first byte of an input, and of a reset's variant.
constexpr std::uint8_t lossless = 1;
constexpr std::uint8_t small_budget = 2;

// Bits of the variant of a call. The highest two give the number of pieces.
constexpr std::uint8_t tagged = 1, atomic = 1;
constexpr std::uint8_t directed = 2, confirmed = 2, fetches = 2;
constexpr std::uint8_t multiple = 4, on_match = 4;
constexpr std::uint8_t fenced = 8;

constexpr std::size_t most_repeated = 24_KiB;

LinkTraits link_for(std::uint8_t bits)
{
    return {(bits & lossless) != 0, 300, 600, 4_KiB, 6_KiB, 400, 8_KiB};
}

// What a lossless link lends the engine for a reply.
struct Room {
    static constexpr std::size_t largest = 128;

    std::byte* reserve(std::size_t size)
    {
        bytes.resize(size);
        return bytes.data();
    }
    static void copy(std::byte* to, const void* from, std::size_t size)
    {
        copy_bytes(to, from, size);
    }
    void commit(std::size_t size) const { CHECK_EQ(size, bytes.size()); }

    ByteVector bytes;
};

// Takes up to so many bytes from the outbox, as a link would.
ByteVector take_output(Engine& engine, Peer& peer, std::size_t most)
{
    if (peer.state != PeerState::open)
        return {};
    engine.stage(peer);
    std::array<iovec, 64> storage;
    Cursor unsent{peer.outbox.gather(storage)};
    ByteVector bytes(std::min(unsent.remaining(), most));
    unsent.read(bytes);
    engine.on_sent(peer, bytes.size());
    engine.on_transmitted(peer, peer.outbox.sent());
    return bytes;
}

class Trial {
public:
    explicit Trial(std::uint8_t bits)
        : victim_(bits & small_budget ? 1_KiB : 64_KiB), suspect_(victim_.connect(link_for(bits)))
    {
        start_honest_transfers();
    }

    void make(Step step, Input& input)
    {
        const std::size_t pieces = 1 + (step.variant >> 6);
        const auto flag = [&](std::uint8_t bit, std::uint64_t set, std::uint64_t clear = 0) {
            return step.variant & bit ? set : clear;
        };
        const auto move =
            Move(static_cast<unsigned>(step.move) % static_cast<unsigned>(Move::count));
        if (move <= Move::serve) {
            last_bytes_ = input.take_up_to(step.size);
            hand_over(move, last_bytes_);
        } else if (move == Move::repeat) {
            repeat(step.size);
        } else if (move == Move::drain) {
            take_output(victim_.engine, suspect_, step.size);
        } else if (move == Move::reset) {
            reset(link_for(step.variant), static_cast<std::int16_t>(step.size));
        } else if (move == Move::close_region) {
            victim_.close_writable_region();
        } else if (is_closed_) {
            return;
        } else if (move == Move::receive) {
            victim_.receive({0, 0xff, step.variant & directed ? &suspect_ : nullptr},
                            flag(tagged, FI_TAGGED, FI_MSG | flag(multiple, FI_MULTI_RECV)),
                            step.size % 2_KiB, pieces);
        } else if (move == Move::send) {
            victim_.send(suspect_,
                         FI_MSG | flag(confirmed, FI_DELIVERY_COMPLETE) |
                             flag(on_match, FI_MATCH_COMPLETE) | flag(fenced, FI_FENCE),
                         step.size % 16_KiB, pieces);
        } else if (move == Move::access) {
            victim_.access(suspect_,
                           flag(atomic, FI_ATOMIC, FI_RMA) | flag(fetches, FI_READ, FI_WRITE) |
                               flag(fenced, FI_FENCE),
                           {0, step.size % flag(atomic, 1_KiB, 20_KiB), 1}, pieces);
        } else {
            finish_honest_transfers();
            victim_.close();
            is_closed_ = true;
        }
        victim_.read_completions();
        const Budget& budget = victim_.engine.receiver().budget();
        CHECK_LE(budget.free() + suspect_.receiver.credit.remaining, budget.total());
    }

    void end()
    {
        take_output(victim_.engine, suspect_, SIZE_MAX);
        if (!is_closed_) {
            finish_honest_transfers();
            victim_.engine.on_dead(suspect_, FI_ECONNRESET, "the input has ended");
            victim_.check_all_end_once_receives_are_cancelled();
        }
        victim_.leave_and_check_memory();
        honest_.leave_and_check_memory();
    }

private:
    // Each kind of id that the victim gives out is in use for the honest peer.
    void start_honest_transfers()
    {
        constexpr std::size_t size = 700;
        honest_.send(to_victim_, FI_MSG, size, 1).must_succeed = true;
        victim_.receive({0, 0, &to_honest_}, FI_MSG, size, 2).must_succeed = true;
        victim_.engine.on_bytes(to_honest_, take_output(honest_.engine, to_victim_, SIZE_MAX));
        for (Operation* operation :
             {&victim_.send(to_honest_, FI_MSG, size, 1),
              &honest_.receive({0, 0, nullptr}, FI_MSG, size, 1),
              &victim_.receive({0, 0, &to_honest_}, FI_TAGGED, 8, 1),
              &honest_.send(to_victim_, FI_TAGGED | FI_DELIVERY_COMPLETE, 8, 1),
              &victim_.access(to_honest_, FI_RMA | FI_READ, {0, 8, Application::read_only_key}, 1),
              &honest_.access(to_victim_, FI_RMA | FI_READ, {0, 8, Application::read_only_key}, 1)})
            operation->must_succeed = true;
    }

    void finish_honest_transfers()
    {
        for (bool has_moved = true; has_moved;) {
            const ByteVector out = take_output(victim_.engine, to_honest_, SIZE_MAX);
            honest_.engine.on_bytes(to_victim_, out);
            const ByteVector in = take_output(honest_.engine, to_victim_, SIZE_MAX);
            victim_.engine.on_bytes(to_honest_, in);
            has_moved = !out.empty() || !in.empty();
        }
        CHECK(to_honest_.state == PeerState::open && to_victim_.state == PeerState::open);
        victim_.check_those_that_must_have_succeeded();
        honest_.check_those_that_must_have_succeeded();
    }

    // A link may go on to the end of what it has read, even if the peer has ended meanwhile.
    void hand_over(Move way, const ByteVector& bytes)
    {
        Engine& engine = victim_.engine;
        std::size_t placed = 0;
        if (way == Move::place) {
            std::array<iovec, iov_limit> storage;
            const BufferView destination = engine.destination(suspect_, storage);
            placed = std::min(destination.size, bytes.size());
            Cursor{destination}.write(bytes);
            if (placed > 0)
                engine.on_placed(suspect_, placed);
        } else if (way == Move::serve && suspect_.link.is_lossless &&
                   ((Engine::may_be_request(bytes) && engine.try_serve(suspect_, Room{}, bytes)) ||
                    test::try_short_path(engine, suspect_, bytes))) {
            return;
        }
        if (way == Move::serve && bytes.size() > sizeof(MessageFrame))
            engine.on_bytes(suspect_, Bytes{bytes}.first(sizeof(MessageFrame)),
                            Bytes{bytes}.subspan(sizeof(MessageFrame)));
        else if (placed < bytes.size())
            engine.on_bytes(suspect_, Bytes{bytes}.subspan(placed));
    }

    // Lets a short input reach the limits on floods.
    void repeat(unsigned times)
    {
        for (; times > 0 && !last_bytes_.empty() && repeated_ < most_repeated; --times) {
            repeated_ += std::max(last_bytes_.size(), request_size);
            hand_over(Move::place, last_bytes_);
        }
    }

    // The suspect claims to have missed so many of the bytes that were sent.
    void reset(const LinkTraits& link, std::int64_t missed)
    {
        Engine& engine = victim_.engine;
        engine.on_disconnected(suspect_, "it was reset");
        if (suspect_.state != PeerState::interrupted)
            return;
        const StreamPosition released = suspect_.outbox.released();
        const StreamPosition sent = suspect_.outbox.sent();
        const StreamPosition position = sent - missed;
        try {
            engine.on_resumed(suspect_, link, victim_.counters, position);
        } catch (const Error&) {
            CHECK(position < released || position > sent);
            CHECK(suspect_.state == PeerState::interrupted);
            CHECK(suspect_.outbox.released() == released && suspect_.outbox.sent() == sent);
            return engine.on_resumed(suspect_, link, victim_.counters, sent);
        }
        CHECK_GE(position, released);
        CHECK_EQ(suspect_.outbox.sent(), position);
    }

    Application victim_;
    Application honest_{0};
    Peer& suspect_;
    Peer& to_honest_ = victim_.connect(link_for(0));
    Peer& to_victim_ = honest_.connect(link_for(0));
    ByteVector last_bytes_;
    std::size_t repeated_ = 0;
    bool is_closed_ = false;
};

// ---- Seeds

// The honest peer has id 0 of each kind.
constexpr std::uint32_t first_id = 1;

ByteVector step(Move move, std::size_t size = 0, unsigned variant = 0)
{
    return join(Step{move, static_cast<std::uint8_t>(variant), static_cast<std::uint16_t>(size)});
}

ByteVector feed(const ByteVector& bytes, Move way = Move::feed)
{
    return join(step(way, bytes.size()), bytes);
}

template <class Frame>
ByteVector whole(Frame frame, std::uint32_t body_size = 0)
{
    frame.prefix.body_size = body_size;
    return feed(join(frame, ByteVector(body_size)), Move::serve);
}

template <class Frame>
ByteVector in_parts(Frame frame, std::uint32_t body_size, const ByteVector& between = {})
{
    frame.prefix.body_size = body_size;
    return join(feed(join(frame, std::byte{})), between,
                feed(ByteVector(body_size - 1), Move::place));
}

constexpr std::uint32_t suspects_loan = 5;

LoanTicket ticket_for(std::uint64_t size)
{
    return {size, {}, suspects_loan, 0};
}

// These two are for the victim's first loan to the suspect.
ByteVector fetch(std::uint64_t offset, std::uint64_t size)
{
    return whole(FetchFrame{{FrameType::fetch}, offset, size, first_id});
}

ByteVector fin(std::uint8_t flags = 0)
{
    return whole(FinFrame{{FrameType::fin, flags}, first_id});
}

std::vector<ByteVector> message_scripts()
{
    const MessageFrame message{{FrameType::message, frame_flag::wants_ack}, 0, 0};
    const MessageFrame plain{{FrameType::message}, 0, 0};
    const auto offer = [](std::uint64_t size) {
        return RtsFrame{{FrameType::rts}, 0, 0, ticket_for(size)};
    };
    const auto rts = [&](std::uint64_t size) { return whole(offer(size)); };
    const auto bare = [](FrameType type) { return feed(join(FramePrefix{type})); };
    const ChunkFrame chunk{{FrameType::chunk}, 0, suspects_loan};
    const ByteVector receive = step(Move::receive, 320, directed);
    const ByteVector drain = step(Move::drain, UINT16_MAX);
    const ByteVector reset = step(Move::reset, 10);
    return {join(receive, whole(plain, 8), whole(message, 300), receive),
            join(step(Move::receive, 64, multiple), whole(plain, 20), in_parts(message, 60, reset)),
            join(in_parts(message, 300, receive), receive, rts(40), in_parts(chunk, 40)),
            join(rts(40), whole(chunk, 40), rts(700), receive, receive, whole(chunk, 320)),
            join(rts(700), bare(FrameType::closing), whole(chunk, 10), bare(FrameType::goodbye),
                 receive),
            join(step(Move::send, 9000), drain, fetch(4000, 5000), fetch(0, 4000), drain, reset,
                 drain, drain, drain, fin()),
            join(receive, in_parts(offer(900), 300), in_parts(offer(900), 400, receive),
                 whole(ChunkFrame{{FrameType::chunk}, 300, suspects_loan}, 20),
                 whole(offer(900), 300), bare(FrameType::closing)),
            join(whole(MessageFrame{{FrameType::message, frame_flag::uncredited}, 0, 0}, 700),
                 step(Move::repeat, 8), receive),
            join(whole(AckFrame{{FrameType::ack}, 0, 1000}), step(Move::send, 400),
                 step(Move::send, 8, fenced), drain, step(Move::reset, 100, lossless), drain,
                 whole(AckFrame{{FrameType::ack}, 424, 0}), drain),
            join(step(Move::send, 8, on_match), drain, fetch(0, 0), fin(), whole(plain, 200),
                 step(Move::repeat, 40), drain),
            join(whole(plain, 8), bare(FrameType::match_query), receive,
                 bare(FrameType::window_request), whole(AckFrame{{FrameType::ack}, 0, 1000}),
                 whole(CountFrame{{FrameType::credit_recall}, 100}), drain,
                 whole(CountFrame{{FrameType::credit_return}, 0})),
            join(step(Move::send, 8, on_match | fenced), drain, fin(), bare(FrameType::matched),
                 whole(CountFrame{{FrameType::window_update}, 8})),
            join(step(Move::send, 8, on_match), rts(700), step(Move::close), drain,
                 fin(frame_flag::declined), drain)};
}

std::vector<ByteVector> access_scripts()
{
    constexpr std::uint64_t key = Application::writable_key;
    const WriteFrame write{{FrameType::write, frame_flag::wants_ack}, 16, key, 0, 0};
    const auto read = [](std::uint64_t size) {
        return whole(ReadFrame{{FrameType::read}, {0, size, key}, 0});
    };
    const auto atomic_of = [](std::uint8_t flags, std::uint8_t op, std::uint32_t body_size) {
        const auto size = static_cast<std::uint16_t>(op == FI_CSWAP ? body_size / 2 : body_size);
        return whole(AtomicFrame{{FrameType::atomic, flags}, 0, key, 0, 0, size, FI_UINT64, op},
                     body_size);
    };
    const auto denial = [](Denial cause) {
        return whole(DenialFrame{{FrameType::denial}, {}, first_id, cause});
    };
    const ByteVector range = whole(RangeFrame{{FrameType::range}, {8, 8, key}});
    const ReplyFrame reply{{FrameType::reply}, first_id};
    const ByteVector drain = step(Move::drain, UINT16_MAX);
    const ByteVector close_region = step(Move::close_region);
    return {
        join(whole(write, 8), whole(write, 8), read(8), in_parts(write, 40, close_region)),
        join(read(8), drain, read(8), atomic_of(0, FI_SUM, 16),
             atomic_of(frame_flag::fetches, FI_SUM, 16),
             atomic_of(frame_flag::fetches, FI_CSWAP, 32)),
        join(atomic_of(0, FI_BOR, 128), range, step(Move::repeat, range_limit)),
        join(read(snapshot_max + 1), step(Move::repeat, 600)),
        join(step(Move::access, 8, fetches), denial(Denial::out_of_range),
             step(Move::access, 8, fetches), denial(Denial::endpoint_closed)),
        join(range, range, atomic_of(frame_flag::has_data, FI_MAX, 16), range, read(0)),
        join(read(snapshot_max + 1), drain, step(Move::reset, 5000), close_region, drain),
        join(step(Move::access, 8, fetches), whole(reply, 8),
             step(Move::access, 40, fetches | atomic), in_parts(reply, 40)),
        join(read(snapshot_max + 1), drain, fetch(400, 8000), close_region, drain, drain, fin()),
        join(step(Move::access, 7_KiB), drain, fetch(400, 7_KiB - 400), drain, drain,
             denial(Denial::region_closed), fin()),
        join(range, whole(LongWriteFrame{{FrameType::long_write}, 0, 0, 0, ticket_for(8)}, 2),
             range, whole(LongWriteFrame{{FrameType::long_write}, 0, 0, 0, ticket_for(8)}),
             in_parts(ChunkFrame{{FrameType::chunk}, 2, suspects_loan}, 6, close_region)),
        join(step(Move::access, snapshot_max + 1, fetches),
             whole(
                 LongReplyFrame{{FrameType::long_reply}, first_id, 0, ticket_for(snapshot_max + 1)},
                 100),
             whole(ChunkFrame{{FrameType::chunk}, 100, suspects_loan}, 50),
             whole(DenialFrame{{FrameType::revocation}, {}, suspects_loan, Denial::region_closed})),
        join(step(Move::access, 400), step(Move::access, snapshot_max + 1, fetches),
             step(Move::access, 8, fetches), drain, denial(Denial::unknown_key),
             whole(AckFrame{{FrameType::ack}, 464, 0}))};
}

} // namespace

std::vector<ByteVector> seeds()
{
    std::vector<ByteVector> all;
    for (const std::vector<ByteVector>& scripts : {message_scripts(), access_scripts()}) {
        for (const ByteVector& script : scripts) {
            for (const std::uint8_t bits : {std::uint8_t{0}, lossless, small_budget})
                all.push_back(join(bits, script));
        }
    }
    return all;
}

void try_input(Input input)
{
    Trial trial{input.take<std::uint8_t>()};
    while (!input.empty())
        trial.make(input.take<Step>(), input);
    trial.end();
}

} // namespace weft::fuzz
