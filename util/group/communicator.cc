#include "communicator.h"

#include "constants.h"
#include "control_channel.h"
#include "errors.h"
#include "layout.h"
#include "roll_call.h"
#include "tagged.h"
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

// A communicator finishes these two before it goes.
class MessageOperation final : public Operation {
public:
    MessageOperation(Communicator& comm, const Communicator::Message& message)
        : Operation{comm.shared_progress()}, comm_{comm}, message_{message}
    {}

private:
    void cancel() override
    {
        if (message_.receive)
            progress().cancel(message_.receive->op);
    }

    void on_timeout(std::chrono::milliseconds timeout) override
    {
        const bool is_known = message_.peer != any_rank;
        comm_.fail(
            {Cause::timeout,
             concat("a message with the tag ", message_.tag.number(),
                    " has reached its timeout of ", timeout, ": rank ", comm_.rank(),
                    " has waited for ", is_known ? concat("rank ", message_.peer) : "any rank",
                    message_.receive ? " to send it" : " to receive it"),
             is_known ? std::vector{message_.peer} : std::vector<int>{}});
    }

    Communicator& comm_;
    const Communicator::Message message_;
};

class CollectiveOperation final : public Operation {
public:
    explicit CollectiveOperation(Communicator& comm)
        : Operation{comm.shared_progress()}, comm_{comm}, number_{comm.collectives_started()}
    {}

private:
    void on_timeout(std::chrono::milliseconds timeout) override
    {
        comm_.roll_call().hold(number_, timeout);
    }

    Communicator& comm_;
    const std::uint64_t number_;
};

} // namespace

Communicator::Communicator(GroupOptions options)
    : options_{checked(std::move(options))}, progress_{std::make_shared<ProgressEngine>()},
      has_device_memory_{progress_->endpoint().has_device_memory()}
{}

Communicator::~Communicator()
{
    close();
}

void Communicator::join(int rank, std::span<const Name> names,
                        const std::function<bool()>& should_abort)
{
    rank_ = rank;
    size_ = static_cast<int>(names.size());
    progress_->endpoint().insert(names);
    membership_ = progress_->endpoint().join(after(options_.timeout), should_abort);
    if (!membership_)
        throw Error(Cause::timeout, concat("the ranks have exchanged their names, but not all have "
                                           "connected within ",
                                           options_.timeout));
    const ProgressEngine::Lock lock = progress_->lock();
    roll_call_ = std::make_unique<RollCall>(*this);
    control_ = std::make_unique<ControlChannel>(*this);
    progress_->start_thread();
}

void Communicator::close()
{
    ProgressEngine::Lock lock = progress_->lock();
    if (control_)
        control_->stop(lock);
    if (!failure_)
        failure_ = error_of_departure(rank_);
    membership_.reset();
    progress_->close(lock);
}

void Communicator::check_rank(int rank, std::string_view role) const
{
    if (rank < 0 || rank >= size_)
        throw Error(Cause::invalid,
                    concat("the ", role, " ", rank, " is no rank of a group of ", size_));
}

// ---- Work

detail::Request Communicator::start(Work work, const Message& message)
{
    const ProgressEngine::Lock lock = progress_->lock();
    auto operation = std::make_shared<MessageOperation>(*this, message);
    execute({operation, std::move(work)});
    return detail::Request{std::move(operation)};
}

detail::Request Communicator::start_ordered(Work work)
{
    const ProgressEngine::Lock lock = progress_->lock();
    auto operation = std::make_shared<CollectiveOperation>(*this);
    queue_.push_back({operation, std::move(work)});
    try {
        if (queue_.size() == 1)
            execute_queue();
    } catch (const std::bad_alloc&) {
        queue_.clear();
        throw;
    }
    return detail::Request{std::move(operation)};
}

DetachedTask Communicator::execute(QueuedWork queued)
{
    try {
        co_await queued.work();
        queued.operation->finish();
    } catch (...) {
        queued.operation->finish(handle_exception());
    }
}

DetachedTask Communicator::execute_queue()
{
    for (; !queue_.empty(); queue_.pop_front(), ++collectives_ended_) {
        const QueuedWork& queued = queue_.front();
        try {
            co_await queued.work();
            queued.operation->finish();
        } catch (...) {
            queued.operation->finish(handle_exception());
        }
    }
}

// ---- Steps

Task Communicator::collective(fi_weft_collective call, const detail::Buffer* source,
                              const detail::Buffer* result)
{
    throw_if_failed();
    if (departure_)
        throw Error{*departure_};
    const fi_weft_ops& weft = progress_->endpoint().weft();
    if (source) {
        call.buf = source->data;
        call.layout = layout_for(*source, weft);
    }
    if (result) {
        call.result = result->data;
        call.result_layout = layout_for(*result, weft);
    }
    call.coll_addr = fi_mc_addr(membership_.get());

    FabricOp op;
    progress_->post(op, ProgressEngine::collectives, [&call](Endpoint& endpoint, void* context) {
        call.context = context;
        return endpoint.weft().collective(endpoint.handle(), &call, FI_COMPLETION);
    });
    co_await op;
    if (op.error == 0)
        co_return;

    if (op.error == FI_ESHUTDOWN && !failure_ && !departure_) {
        departure_ = error_of_collective(op.details, op.reason);
        Timer grace{*progress_, after(wait_for_cause)};
        grace_ = &grace;
        co_await grace;
        grace_ = nullptr;
    }
    throw_if_failed();
    const auto& [one, other] = op.details.calls;
    if (op.details.call_count == 2 && one.coll == other.coll && one.root == other.root)
        throw ArgumentMismatch{error_of_collective(op.details, op.reason)};
    raise(op.was_refused ? error_of_refusal(op.error) : error_of_collective(op.details, op.reason));
}

Task Communicator::send(int to, Tag tag, const detail::Buffer& buffer, std::uint64_t data)
{
    if (tag.channel() < Channel::shrink || progress_->is_closed())
        throw_if_failed();
    const auto address = static_cast<fi_addr_t>(to);
    FabricOp op;
    post_send(*progress_, op, memory_of(buffer, progress_->endpoint().weft()), address, tag.bits,
              data);
    co_await op;
    if (op.error != 0)
        raise(op, to);
}

Task Communicator::receive(PostedReceive& posted, const detail::Buffer& buffer)
{
    if (posted.tag.channel() < Channel::shrink || progress_->is_closed())
        throw_if_failed();
    const Memory memory = memory_of(buffer, progress_->endpoint().weft());
    if (!is_watching_)
        watch_silent_ranks();
    const auto place = watched_.insert(watched_.end(), {&posted});

    FabricOp& op = posted.op;
    post_receive(*progress_, op, memory,
                 posted.from == any_rank ? FI_ADDR_UNSPEC : static_cast<fi_addr_t>(posted.from),
                 posted.tag.bits, posted.ignore);
    co_await op;
    watched_.erase(place);
    if (posted.from == any_rank && op.sender < static_cast<fi_addr_t>(size_))
        posted.from = static_cast<int>(op.sender);
    if (op.error == FI_ECANCELED && posted.why_cancelled)
        throw Error{*posted.why_cancelled};
    if (op.error != 0 && op.error != FI_ETRUNC)
        raise(op, posted.from);
    if (posted.from == any_rank)
        throw Error(Cause::bad_data, "a message has come from outside the group");
}

// ---- Failure

void Communicator::raise(const FabricOp& op, int rank)
{
    if (op.error == FI_ECANCELED) {
        throw_if_failed();
        throw Error(Cause::closed, "the receive has been called off");
    }
    raise(op.was_refused ? error_of_refusal(op.error) : error_of_peer(op.details, op.reason, rank));
}

void Communicator::raise(const Error& error)
{
    if (is_fatal(error))
        fail(error);
    throw_if_failed();
    throw Error{error};
}

void Communicator::throw_if_failed() const
{
    if (failure_)
        throw Error{*failure_};
}

void Communicator::fail(const Error& error)
{
    if (failure_)
        return;
    failure_ = error;
    control_->spread(error);
    membership_.reset();
    for (const WatchedReceive& watched : watched_) {
        if (watched.posted->tag.channel() != Channel::shrink)
            cancel(*watched.posted, error);
    }
    discard_input();
    if (grace_)
        grace_->expire_by({});
}

std::exception_ptr Communicator::handle_exception() noexcept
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

void Communicator::cancel(PostedReceive& posted, const Error& error)
{
    posted.why_cancelled = error;
    progress_->cancel(posted.op);
}

// Long sends end only when they are received.
DetachedTask Communicator::discard_input()
{
    constexpr std::uint64_t user_or_payload = ~std::uint64_t{0} >> 1;
    while (!progress_->is_closed()) {
        FabricOp op;
        post_receive(*progress_, op, {}, FI_ADDR_UNSPEC, 0, user_or_payload);
        co_await op;
        if (op.was_refused)
            break;
    }
}

DetachedTask Communicator::watch_silent_ranks()
{
    is_watching_ = true;
    try {
        do {
            Timer timer{*progress_, after(probe_interval)};
            co_await timer;
            std::vector<int> silent;
            for (WatchedReceive& watched : watched_) {
                if (std::exchange(watched.is_old, true) && watched.posted->from != any_rank)
                    silent.push_back(watched.posted->from);
            }
            for (const int rank : silent)
                probe(rank);
        } while (!watched_.empty() && !progress_->is_closed());
    } catch (...) {
        handle_exception();
    }
    is_watching_ = false;
}

DetachedTask Communicator::probe(int rank)
{
    if (!probed_.insert(rank).second)
        co_return;
    FabricOp op;
    control_->post(op, rank, ControlChannel::Kind::probe, {}, FI_TRANSMIT_COMPLETE);
    co_await op;
    probed_.erase(rank);
    if (op.error == 0 || op.error == FI_ECANCELED || op.was_refused)
        co_return;

    const Error error = error_of_peer(op.details, op.reason, rank);
    for (const WatchedReceive& watched : watched_) {
        if (watched.posted->from == rank)
            cancel(*watched.posted, error);
    }
    if (is_fatal(error))
        fail(error);
}

} // namespace weft::runtime
