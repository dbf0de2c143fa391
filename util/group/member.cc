#include "member.h"

#include "blame.h"
#include "bounds.h"
#include "layout.h"
#include "notices.h"
#include "posting.h"
#include "text.h"

namespace weft::runtime {

namespace {

using namespace std::chrono_literals;

// The fabric lets a receive wait for ever on a rank that has closed, or that died before any
// contact. Only a send finds that out.
constexpr auto probe_interval = 100ms;
// A rank that learns of a failure closes the group, and that can be heard of before its cause.
constexpr auto wait_for_cause = 100ms;

GroupOptions checked(GroupOptions options)
{
    if (options.timeout <= 0ms)
        throw Error(Cause::invalid, concat("the timeout must be positive, not ", options.timeout));
    if (options.max_bytes > highest_max_bytes)
        throw Error(Cause::too_large, concat("max_bytes can be at most ", highest_max_bytes,
                                             ", not ", options.max_bytes));
    return options;
}

Error error_of_refusal(int code)
{
    if (code == FI_EINVAL)
        return {Cause::invalid, "a view cannot be written to, since its elements overlap"};
    if (code == FI_EOVERFLOW || code == FI_EMSGSIZE)
        return {Cause::too_large, "an array passes an end of the address space"};
    return {Cause::system, concat("the fabric refuses a transfer: ", fi_strerror(code))};
}

Memory memory_of(const detail::Buffer& buffer, const fi_weft_ops& weft)
{
    return {buffer.data, buffer.bytes(), layout_for(buffer, weft)};
}

class Cancellable final : public Operation {
public:
    Cancellable(const std::shared_ptr<Reactor>& reactor, Expectation* expectation)
        : Operation{reactor}, expectation_{expectation}
    {}

private:
    void call_off() override
    {
        if (expectation_)
            reactor().cancel(expectation_->transfer);
    }

    Expectation* expectation_; // lives until the operation has finished
};

} // namespace

Member::Member(GroupOptions options)
    : options_{checked(std::move(options))}, reactor_{std::make_shared<Reactor>()}
{}

Member::~Member()
{
    close();
}

void Member::join(int rank, std::span<const Name> names, const std::function<bool()>& is_in_vain)
{
    rank_ = rank;
    size_ = static_cast<int>(names.size());
    reactor_->endpoint().insert(names);
    membership_ = reactor_->endpoint().join(after(options_.timeout), is_in_vain);
    if (!membership_)
        throw Error(Cause::timeout, concat("the ranks have exchanged their names, but not all have "
                                           "connected within ",
                                           options_.timeout));
    const Reactor::Lock lock = reactor_->lock();
    notices_ = std::make_unique<Notices>(*this);
    reactor_->start_thread();
}

void Member::close()
{
    Reactor::Lock lock = reactor_->lock();
    if (notices_)
        notices_->stop(lock);
    if (!failure_)
        failure_ = error_of_departure(rank_);
    membership_.reset();
    reactor_->close(lock);
}

void Member::check_rank(int rank, std::string_view role) const
{
    if (rank < 0 || rank >= size_)
        throw Error(Cause::invalid,
                    concat("the ", role, " ", rank, " is no rank of a group of ", size_));
}

// ---- Work

detail::Request Member::start(Work work, Expectation* to_call_off)
{
    const Reactor::Lock lock = reactor_->lock();
    auto operation = std::make_shared<Cancellable>(reactor_, to_call_off);
    carry_out({operation, std::move(work)});
    return detail::Request{std::move(operation)};
}

detail::Request Member::start_in_turn(Work work)
{
    const Reactor::Lock lock = reactor_->lock();
    auto operation = std::make_shared<Operation>(reactor_);
    turns_.push_back({operation, std::move(work)});
    try {
        if (turns_.size() == 1)
            carry_out_turns();
    } catch (const std::bad_alloc&) {
        turns_.clear();
        throw;
    }
    return detail::Request{std::move(operation)};
}

Job Member::carry_out(Turn turn)
{
    try {
        co_await turn.work();
        turn.operation->finish();
    } catch (...) {
        turn.operation->finish(settle_exception());
    }
}

Job Member::carry_out_turns()
{
    for (; !turns_.empty(); turns_.pop_front()) {
        const Turn& turn = turns_.front();
        try {
            co_await turn.work();
            turn.operation->finish();
        } catch (...) {
            turn.operation->finish(settle_exception());
        }
    }
}

// ---- Steps

Task Member::collective(fi_weft_collective call, const detail::Buffer* source,
                        const detail::Buffer* result)
{
    throw_if_failed();
    if (departure_)
        throw Error{*departure_};
    const fi_weft_ops& weft = reactor_->endpoint().weft();
    if (source) {
        call.buf = source->data;
        call.layout = layout_for(*source, weft);
    }
    if (result) {
        call.result = result->data;
        call.result_layout = layout_for(*result, weft);
    }
    call.coll_addr = fi_mc_addr(membership_.get());

    Transfer transfer;
    reactor_->post(transfer, Reactor::collectives, [&call](Endpoint& endpoint, void* context) {
        call.context = context;
        return endpoint.weft().collective(endpoint.handle(), &call, FI_COMPLETION);
    });
    co_await transfer;
    if (transfer.error == 0)
        co_return;

    if (transfer.error == FI_ESHUTDOWN && !failure_ && !departure_) {
        departure_ = error_of_collective(transfer.error, transfer.text);
        Alarm grace{*reactor_, after(wait_for_cause)};
        grace_ = &grace;
        co_await grace;
        grace_ = nullptr;
    }
    throw_if_failed();
    raise(transfer.was_refused ? error_of_refusal(transfer.error)
                               : error_of_collective(transfer.error, transfer.text));
}

Task Member::send(int to, Tag tag, const detail::Buffer& buffer, std::uint64_t data)
{
    if (tag.channel() < Channel::regroup || reactor_->is_closed())
        throw_if_failed();
    const auto address = static_cast<fi_addr_t>(to);
    Transfer transfer;
    post_send(*reactor_, transfer, memory_of(buffer, reactor_->endpoint().weft()), address,
              tag.bits, data);
    co_await transfer;
    if (transfer.error != 0)
        raise(transfer, to);
}

Task Member::receive(Expectation& expectation, const detail::Buffer& buffer)
{
    if (expectation.tag.channel() < Channel::regroup || reactor_->is_closed())
        throw_if_failed();
    const Memory memory = memory_of(buffer, reactor_->endpoint().weft());
    if (!is_watching_)
        watch_silent_ranks();
    const auto place = awaited_.insert(awaited_.end(), {&expectation});

    Transfer& transfer = expectation.transfer;
    post_receive(*reactor_, transfer, memory, static_cast<fi_addr_t>(expectation.from),
                 expectation.tag.bits, expectation.ignore);
    co_await transfer;
    awaited_.erase(place);
    if (transfer.error == FI_ECANCELED && expectation.why_cancelled)
        throw Error{*expectation.why_cancelled};
    if (transfer.error != 0 && transfer.error != FI_ETRUNC)
        raise(transfer, expectation.from);
}

// ---- Failure

void Member::raise(const Transfer& transfer, int rank)
{
    if (transfer.error == FI_ECANCELED) {
        throw_if_failed();
        throw Error(Cause::closed, "the receive has been called off");
    }
    raise(transfer.was_refused ? error_of_refusal(transfer.error)
                               : error_of_transfer(transfer.error, transfer.text, rank));
}

void Member::raise(const Error& error)
{
    if (is_fatal(error))
        fail(error);
    throw_if_failed();
    throw Error{error};
}

void Member::throw_if_failed() const
{
    if (failure_)
        throw Error{*failure_};
}

void Member::fail(const Error& error)
{
    if (failure_)
        return;
    failure_ = error;
    notices_->spread(error);
    membership_.reset();
    for (const Awaited& awaited : awaited_) {
        if (awaited.expectation->tag.channel() != Channel::regroup)
            cancel(*awaited.expectation, error);
    }
    discard_input();
    if (grace_)
        grace_->bring_forward({});
}

std::exception_ptr Member::settle_exception() noexcept
{
    try {
        try {
            throw;
        } catch (const Error&) {
        } catch (...) {
            fail(error_at(rank_));
        }
    } catch (const std::bad_alloc&) { // The others find out when this rank closes.
    }
    return std::current_exception();
}

void Member::cancel(Expectation& expectation, const Error& error)
{
    expectation.why_cancelled = error;
    reactor_->cancel(expectation.transfer);
}

// Long sends end only when they are received.
Job Member::discard_input()
{
    constexpr std::uint64_t user_or_payload = ~std::uint64_t{0} >> 1;
    while (!reactor_->is_closed()) {
        Transfer transfer;
        post_receive(*reactor_, transfer, {}, FI_ADDR_UNSPEC, 0, user_or_payload);
        co_await transfer;
        if (transfer.was_refused)
            break;
    }
}

Job Member::watch_silent_ranks()
{
    is_watching_ = true;
    try {
        do {
            Alarm alarm{*reactor_, after(probe_interval)};
            co_await alarm;
            std::vector<int> silent;
            for (Awaited& awaited : awaited_) {
                if (std::exchange(awaited.is_old, true))
                    silent.push_back(awaited.expectation->from);
            }
            for (const int rank : silent)
                probe(rank);
        } while (!awaited_.empty() && !reactor_->is_closed());
    } catch (...) {
        settle_exception();
    }
    is_watching_ = false;
}

Job Member::probe(int rank)
{
    if (!probed_.insert(rank).second)
        co_return;
    Transfer transfer;
    notices_->post(transfer, rank, Notices::Kind::probe, {}, FI_TRANSMIT_COMPLETE);
    co_await transfer;
    probed_.erase(rank);
    if (transfer.error == 0 || transfer.error == FI_ECANCELED || transfer.was_refused)
        co_return;

    const Error error = error_of_transfer(transfer.error, transfer.text, rank);
    for (const Awaited& awaited : awaited_) {
        if (awaited.expectation->from == rank)
            cancel(*awaited.expectation, error);
    }
    if (is_fatal(error))
        fail(error);
}

} // namespace weft::runtime
