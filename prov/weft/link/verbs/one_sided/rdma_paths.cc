#include "link/verbs/one_sided/rdma_paths.h"

namespace weft::verbs {

void EndpointMemory::review()
{
    if (!regions_.may_have_remapped())
        return;
    for (const std::uint64_t key : regions_.take_remapped()) {
        grantors_.for_each([&](RdmaPaths& paths) { paths.revoke_grant(key); });
        regions_.drop(key);
    }
}

// All peers are suspended first, so that the waits overlap.
void EndpointMemory::withdraw(std::uint64_t key, StartedAccesses started)
{
    grantors_.for_each([&](RdmaPaths& paths) {
        if (paths.grants_->has(key))
            paths.grants_->engage();
        paths.revoke_grant(key);
    });
    const Instant deadline = Clock::now() + MemoryMonitor::longest_engaging;
    grantors_.for_each([&](RdmaPaths& paths) { paths.withdraw_grant(key, started, deadline); });
    regions_.drop(key);
}

RdmaPaths::Reach::Reach(const Context& context)
    : keys(context.epoch), direct(context.qps, context.memory.mr_cache_, keys),
      reads(context.qps, context.memory.mr_cache_, keys)
{}

RdmaPaths::~RdmaPaths()
{
    cut(); // before the buffers and the registrations go
    List<RdmaPaths>::exclude(*this);
}

RdmaPaths::Reach& RdmaPaths::reach()
{
    return *(reach_ ? reach_ : reach_ = std::make_unique<Reach>(context_));
}

Loans& RdmaPaths::loans()
{
    if (!loans_)
        loans_ = std::make_unique<Loans>(context_.qps, context_.memory.mr_cache_, context_.sender,
                                         context_.epoch);
    return *loans_;
}

// ---- Progress

bool RdmaPaths::try_take(PacketKind kind, Bytes body)
{
    if (kind == PacketKind::confirmation && grants_) {
        grants_->on_confirmation(body_as<std::uint64_t>(body));
        return true;
    }
    if (!reach().keys.try_take(kind, body))
        return false;
    is_open_ = reach_->keys.has_grants();
    if (kind == PacketKind::revocation)
        reach_->direct.on_revocation();
    return true;
}

bool RdmaPaths::report_accesses()
{
    bool has_any = false;
    for (; reach_ && reach_->direct.try_finish_one(); has_any = true)
        sink().on_direct_access_done(peer());
    return has_any;
}

bool RdmaPaths::report_bulk()
{
    bool has_any = false;
    for (; !is_bulk_withdrawn_; has_any = true) {
        if (RangeRead* read = reach_ ? reach_->reads.take_finished() : nullptr)
            sink().on_range_read(peer(), *read, true);
        else if (const auto loan = loans_ ? loans_->advance() : std::nullopt)
            sink().on_loan_released(peer(), *loan);
        else
            break;
    }
    if (!reach_ || context_.qps.has_ended())
        return has_any;
    DirectAccesses& direct = reach_->direct;
    if (has_refused_read_ && (!holds_direct_accesses_ || direct.empty())) {
        has_refused_read_ = holds_direct_accesses_ = false;
        sink().on_room_to_read(peer());
    }
    // A peer that does not read is owed one confirmation, not a pile.
    if (direct.owes_confirmation() && !context_.sender.has_control(PacketKind::confirmation))
        context_.sender.queue_control(PacketKind::confirmation,
                                      bytes_of(direct.take_confirmation()));
    return has_any;
}

// ---- Starting

bool RdmaPaths::may_refuse() const
{
    return (grants_ && grants_->has_dead_keys()) || (loans_ && loans_->has_dead_keys());
}

std::size_t RdmaPaths::start(std::span<const DirectAccess> accesses)
{
    const RangeReads& reads = reach_->reads;
    if (holds_direct_accesses_ || reads.has(PayloadKind::write))
        return 0;
    if (may_refuse() || reads.has(PayloadKind::reply))
        accesses = {accesses.begin(), std::ranges::find(accesses, false, &DirectAccess::is_read)};
    return reach_->direct.start(accesses);
}

ReadStart RdmaPaths::start_read(RangeRead& read)
{
    auto& [keys, direct, reads] = reach();
    if (read.kind == PayloadKind::write && may_refuse())
        return ReadStart::declined;
    const bool must_wait = read.kind == PayloadKind::write
                               ? direct.is_moving()
                               : read.kind == PayloadKind::reply && direct.is_writing();
    if (const ReadStart start = must_wait ? ReadStart::no_room : reads.start(read);
        start != ReadStart::no_room)
        return start;
    holds_direct_accesses_ |= must_wait;
    has_refused_read_ = true;
    if (needs_polls())
        context_.qps.schedule();
    return ReadStart::no_room;
}

bool RdmaPaths::prefers_loan(UserBuffer buffer)
{
    return buffer.bytes.size() > traits.copy_max && loans().prefers_loan(buffer);
}

RemoteMemory RdmaPaths::lend(LoanId loan, UserBuffer buffer)
{
    try {
        return buffer.bytes.size() > traits.copy_max ? loans().lend(loan, buffer) : RemoteMemory{};
    } catch (const std::bad_alloc&) {
        return {};
    }
}

bool RdmaPaths::is_self_serving(RemoteMemory lent) const
{
    return std::bit_cast<LoanKey>(lent.key).qp != LoanKey::listed;
}

// ---- Waiting for work that needs no processor at the peer. Each returns whether it has finished.

bool RdmaPaths::await_adapter(Duration patience, auto is_busy)
{
    for (Instant deadline = never; is_busy();) {
        deadline = std::min(deadline, Clock::now() + patience);
        if (context_.qps.has_ended() || Clock::now() >= deadline)
            return false;
        std::this_thread::yield();
        for (const auto& qp : context_.qps.all())
            qp->rail().collect();
    }
    return true;
}

bool RdmaPaths::await_writes(Duration patience)
{
    const auto is_write = [](const RangeRead& read) { return read.kind == PayloadKind::write; };
    return !reach_ || await_adapter(patience, [&] {
        return reach_->direct.is_writing() || reach_->reads.is_filling(is_write);
    });
}

// A window cannot be destroyed while a work request names it.
bool RdmaPaths::await_windows()
{
    return await_adapter(context_.patience, [&] {
        for (const auto& qp : context_.qps.all()) {
            QueuePair::Batch batch{*qp};
            loans_->post_due(batch);
        }
        return !loans_->is_settled();
    });
}

// ---- Taking memory back

void RdmaPaths::revoke(LoanId loan)
{
    await_writes(context_.patience) && await_windows() ? loans_->revoke(loan) : cut();
}

void RdmaPaths::cancel(RangeRead& read)
{
    const auto is_this = [&](const RangeRead& other) { return &other == &read; };
    if (!await_adapter(context_.patience, [&] { return reach_->reads.is_filling(is_this); }))
        cut();
    reach_->reads.forget(read);
}

void RdmaPaths::withdraw()
{
    is_bulk_withdrawn_ = true;
    const auto is_filling = [&] {
        return reach_ && reach_->reads.is_filling([](const RangeRead&) { return true; });
    };
    if (context_.qps.has_ended() || !await_adapter(context_.patience, is_filling) ||
        (loans_ && !(await_writes(context_.patience) && await_windows())))
        cut();
    else if (loans_)
        loans_->revoke_all();
    if (reach_)
        reach_->reads.forget_all();
}

// ---- Regions

bool RdmaPaths::try_resume_peer()
{
    return grants_->try_resume([this] { context_.memory.review(); });
}

void RdmaPaths::share(const SharedRegion& region)
{
    if (!grants_) {
        grants_ = std::make_unique<Grants>(context_.qps, context_.memory.regions_, context_.sender);
        context_.memory.grantors_.push_back(*this);
    }
    if (!grants_->is_usable(region.key) && try_resume_peer())
        grants_->share(region);
}

void RdmaPaths::revoke_grant(std::uint64_t key)
{
    try {
        grants_->revoke(key);
    } catch (const std::bad_alloc&) {
        cut();
    }
}

void RdmaPaths::withdraw_grant(std::uint64_t key, StartedAccesses started, Instant deadline)
{
    if (!grants_->keeps_alive(key))
        return;
    await_adapter(deadline - Clock::now(),
                  [&] { return grants_->is_engaging() && !has_hung_up(context_.socket); });
    if (started == StartedAccesses::end || grants_->is_unanswered()) {
        if (!await_writes(context_.patience))
            return cut();
        grants_->let_die(key);
    }
    try {
        if (!grants_->empty())
            try_resume_peer();
    } catch (const std::bad_alloc&) {
        return cut();
    }
    QueuePair::Batch batch{context_.qps.sending()};
    context_.sender.flush(batch);
}

// ---- Ending

void RdmaPaths::cut()
{
    if (grants_)
        grants_->stand_down();
    context_.qps.stop();
    if (loans_)
        loans_->drop_all();
    context_.qps.halt();
    if (grants_)
        grants_->drop_all();
}

Unreported RdmaPaths::halt()
{
    is_halted_ = true;
    cut();
    if (!reach_)
        return {};
    if (reach_->reads.has(PayloadKind::write))
        sink().on_placement_broken(peer());
    return reach_->direct.drop_all();
}

} // namespace weft::verbs
