#include "one_sided.h"

#include "mailbox.h"
#include "stopwatch.h"

#include <atomic>

namespace weft::bench {
namespace {

// The right to touch the follower's exposed memory. The follower starts with it.
class Token {
public:
    static constexpr Turn message{.size = 1};

    Token(Endpoint& endpoint, Role role)
        : outbox_(endpoint, message, role, tag), inbox_(endpoint, message, partner_of(role), tag)
    {}

    void pass()
    {
        outbox_.send();
        outbox_.finish();
    }

    // Polls the completion queue, which is what serves the partner's operations.
    void await()
    {
        inbox_.post();
        inbox_.await();
    }

private:
    static constexpr Tag tag = 1;

    Outbox<Endpoint> outbox_;
    Inbox<Endpoint> inbox_;
};

// One side's buffers for a window of puts or gets.
class Window : Mailbox {
public:
    Window(Endpoint& endpoint, const Turn& turn, Role role)
        : Mailbox(endpoint.arena(), endpoint.exposed(), turn, source_of(turn)),
          is_source_(role == source_of(turn)),
          distinct_(buffers_ == Buffers::reused ? 1 : slots_.size())
    {}

    [[nodiscard]] std::span<Transfer> slots() const { return slots_; }

    void prepare(std::uint64_t lap) const
    {
        for (std::size_t slot = 0; slot < distinct_; ++slot) {
            if (is_source_)
                write(slots_[slot], lap * distinct_ + slot);
            else
                poison(slots_[slot], lap * distinct_ + slot);
        }
    }

    void check(std::uint64_t lap) const
    {
        for (std::size_t slot = 0; slot < distinct_ && !is_source_; ++slot)
            verify(slots_[slot], lap * distinct_ + slot);
    }

private:
    static Role source_of(const Turn& turn)
    {
        return turn.pattern == Pattern::put ? Role::leader : Role::follower;
    }

    bool is_source_;
    std::size_t distinct_; // Slots with buffers of their own.
};

// The follower sees no operation arrive, so it can check each only if the token returns every lap.
std::uint64_t laps_per_check(const Turn& turn)
{
    return turn.buffers == Buffers::reused ? turn.laps_with_warm_up() : 1;
}

Timing lead_rma(Endpoint& endpoint, const Turn& turn, Token& token)
{
    const Window window(endpoint, turn, Role::leader);
    Stopwatch stopwatch(turn);
    const std::uint64_t stretch = laps_per_check(turn);
    for (std::uint64_t first = 0; first < turn.laps_with_warm_up(); first += stretch) {
        window.prepare(first);
        token.await();
        for (std::uint64_t lap = first; lap < first + stretch; ++lap) {
            for (Transfer& slot : window.slots())
                turn.pattern == Pattern::put ? endpoint.put(slot) : endpoint.get(slot);
            stopwatch.mark(lap);
            for (const Transfer& slot : window.slots())
                endpoint.await(slot);
        }
        token.pass();
        window.check(first);
    }
    return stopwatch.timing();
}

void follow_rma(Endpoint& endpoint, const Turn& turn, Token& token)
{
    const Window window(endpoint, turn, Role::follower);
    for (std::uint64_t first = 0; first < turn.laps_with_warm_up(); first += laps_per_check(turn)) {
        window.prepare(first);
        token.pass();
        token.await();
        window.check(first);
    }
}

// Both halves of the word change with every lap, and no sum comes twice.
std::uint64_t sum_after(const Turn& turn, std::uint64_t laps)
{
    constexpr std::uint64_t addend = 0x1'8000'0001;
    return turn.seed + laps * addend;
}

void verify_sum(std::uint64_t found, const Turn& turn, std::uint64_t laps, const char* what)
{
    if (found != sum_after(turn, laps)) [[unlikely]]
        throw Failure(Status::corrupt, std::string("the ") + what + " after " +
                                           std::to_string(laps) + " additions is " +
                                           std::to_string(found) + ", not " +
                                           std::to_string(sum_after(turn, laps)));
}

Timing lead_fetch_add(Endpoint& endpoint, const Turn& turn, Token& token)
{
    Transfer& transfer = endpoint.arena().take<Transfer>(1).front();
    Addition& addition = endpoint.exposed().take<Addition>(1).front();
    addition.addend = sum_after(turn, 1) - sum_after(turn, 0);
    addition.fetched = ~sum_after(turn, 0);
    Stopwatch stopwatch(turn);
    token.await();
    for (std::uint64_t lap = 0, laps = turn.laps_with_warm_up(); lap < laps; ++lap) {
        endpoint.fetch_add(transfer, addition);
        stopwatch.mark(lap);
        endpoint.await(transfer);
        verify_sum(addition.fetched, turn, lap, "value fetched");
    }
    token.pass();
    return stopwatch.timing();
}

// The rare polls let a provider finish that does nothing without them.
void compute_until(std::uint64_t last_sum, std::uint64_t& sum, Endpoint& endpoint)
{
    constexpr std::chrono::milliseconds between_polls{20};
    for (auto polled = std::chrono::steady_clock::now(); std::atomic_ref{sum}.load() != last_sum;) {
        if (const auto now = std::chrono::steady_clock::now(); now - polled > between_polls) {
            endpoint.progress();
            polled = now;
        }
    }
}

void follow_fetch_add(Endpoint& endpoint, const Turn& turn, Token& token)
{
    Addition& addition = endpoint.exposed().take<Addition>(1).front();
    addition.sum = sum_after(turn, 0);
    token.pass();
    if (turn.pattern == Pattern::passive)
        compute_until(sum_after(turn, turn.laps_with_warm_up()), addition.sum, endpoint);
    token.await();
    verify_sum(addition.sum, turn, turn.laps_with_warm_up(), "sum");
}

} // namespace

std::uint64_t one_sided_arena_bytes()
{
    return 2 * Mailbox::memory_for(Token::message) + Mailbox::memory_for({.window = max_window});
}

Timing run_one_sided(Endpoint& endpoint, Role role, const Turn& turn)
{
    endpoint.exposed().reset();
    Token token(endpoint, role);
    const bool adds = is_atomic(turn.pattern);
    if (role == Role::leader)
        return (adds ? lead_fetch_add : lead_rma)(endpoint, turn, token);
    (adds ? follow_fetch_add : follow_rma)(endpoint, turn, token);
    return {};
}

} // namespace weft::bench
