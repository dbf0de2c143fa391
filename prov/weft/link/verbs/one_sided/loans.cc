#include "link/verbs/one_sided/loans.h"

namespace weft::verbs {
namespace {

// So that a peer that takes none of them leaves windows for the others.
constexpr std::size_t most_loans = 1024;

std::size_t spans_in(std::size_t size)
{
    return (size - 1) / WindowList::span_size + 1;
}

} // namespace

Loans::Window::Window(QueuePair& on, MwHandle taken, const ibv_mw_bind_info& span)
    : ListHook{}, qp(on), handle(std::move(taken)), memory(span), key(ibv_inc_rkey(handle->rkey))
{}

// Destroying one that may be bound shuts it at once, at the cost of a call into the kernel.
Loans::Window::~Window()
{
    List<Window>::exclude(*this);
    if (is_bound || !qp.has_finished(request))
        handle.reset();
    qp.rail().domain().give_back(std::move(handle));
}

// ---- Lending

bool Loans::can_lend(std::size_t size) const
{
    return spans_in(size) <= WindowList::most_spans &&
           qps_.sending().rail().domain().has_windows() && lent_.size() < most_loans &&
           !qps_.has_ended();
}

bool Loans::prefers_loan(UserBuffer buffer)
{
    return can_lend(buffer.bytes.size()) && mr_cache_.is_worth_lending(buffer);
}

RemoteMemory Loans::lend(LoanId id, UserBuffer buffer) noexcept
{
    const Bytes memory = buffer.bytes;
    if (!can_lend(memory.size()) || (used_slots_.all() && spans_in(memory.size()) > 1))
        return {};
    Stripes stripes;
    const Stripes open = qps_.stripes_for(memory.size());
    for (QueuePair* qp : open.all().first(used_slots_.all() ? 1 : open.count)) {
        if (qp->rail().domain().has_windows())
            stripes.add(*qp);
    }
    try {
        auto registration =
            mr_cache_.acquire(MrCache::Use::lent, buffer, rails_of(stripes), qps_.counters());
        if (!registration)
            return {};
        Lent& lent = lent_.emplace(id, Lent{{}, id, std::move(registration)}).first->second;
        if (try_add_windows(lent, memory, stripes)) {
            const LoanKey key = key_for(lent, memory, stripes);
            for (Window& window : lent.windows)
                due_[window.qp.id()].push_back(window);
            if (lent.list)
                qps_.schedule();
            return {lent.windows.front().memory.addr, std::bit_cast<std::uint64_t>(key)};
        }
    } catch (const std::exception&) { // NOLINT(bugprone-empty-catch): the stream will do.
    }
    lent_.erase(id);
    return {};
}

bool Loans::try_add_windows(Lent& lent, Bytes memory, const Stripes& stripes)
{
    for (std::size_t at = 0; at < memory.size(); at += WindowList::span_size) {
        const std::size_t size =
            std::min(memory.size() - at, WindowList::span_size + longest_range);
        for (QueuePair* qp : stripes.all()) {
            MwHandle handle = qp->rail().domain().take_window();
            if (!handle)
                return false;
            const Mr& mr = lent.registration->on(qp->rail());
            lent.windows.emplace_back(*qp, std::move(handle),
                                      ibv_mw_bind_info{mr.get(), mr.address_of(&memory[at]), size,
                                                       IBV_ACCESS_REMOTE_READ});
        }
    }
    return true;
}

LoanKey Loans::key_for(Lent& lent, Bytes memory, const Stripes& stripes)
{
    if (lent.windows.size() == 1)
        return {lent.windows.front().key, stripes.first().id(), epoch_};

    WindowList& list = *(lent.list = std::make_unique<WindowList>());
    do {
        list.serial = ++last_serial_;
    } while (used_slots_[list.serial % WindowList::slots]);
    used_slots_.set(list.serial % WindowList::slots);
    list.address = lent.windows.front().memory.addr;
    list.spans = static_cast<std::uint16_t>(spans_in(memory.size()));
    list.stripes = static_cast<std::uint16_t>(stripes.count);
    std::ranges::transform(stripes.all(), list.qps.begin(), &QueuePair::id);
    for (std::size_t i = 0; const Window& window : lent.windows) {
        list.keys[i / stripes.count][i % stripes.count] = window.key;
        ++i;
    }
    waiting_.push_back(lent);
    return {list.serial, LoanKey::listed, epoch_};
}

// ---- The adapter's work

bool Loans::post_due(QueuePair::Batch& batch)
{
    QueuePair& qp = batch.qp();
    List<Window>& due = due_[qp.id()];
    for (Window* next = due.front(); next && qp.has_room_for(1);) {
        Window& window = *std::exchange(next, due.after(*next));
        due.remove(window);
        if (window.is_bound)
            batch.invalidate(window.key);
        else
            batch.bind(*window.handle, window.key, window.memory);
        window.is_bound = !window.is_bound;
        window.request = last_requests_[qp.id()] = qp.last_request();
    }
    return due.empty();
}

bool Loans::is_settled(const QueuePair& qp) const
{
    return due_[qp.id()].empty() && qp.has_finished(last_requests_[qp.id()]);
}

bool Loans::is_settled() const
{
    return std::ranges::all_of(qps_.all(), [&](const auto& qp) { return is_settled(*qp); });
}

std::optional<LoanId> Loans::advance()
{
    while (!waiting_.empty() &&
           std::ranges::all_of(waiting_.first().windows, &Window::is_settled)) {
        Lent& lent = waiting_.first();
        if (lent.is_ending) {
            const LoanId id = lent.id;
            erase(lent);
            return id;
        }
        send_list(lent);
    }
    return std::nullopt;
}

void Loans::send_list(Lent& lent)
{
    sender_.queue_control(PacketKind::windows, bytes_of(*lent.list));
    waiting_.remove(lent);
}

// ---- Ending

bool Loans::try_end(LoanId id)
{
    const auto found = lent_.find(id);
    if (found == lent_.end())
        return true;
    Lent& lent = found->second;
    lent.windows.remove_if([](const Window& window) { return !window.is_bound; });
    if (lent.windows.empty()) {
        erase(lent);
        return true;
    }
    for (Window& window : lent.windows)
        due_[window.qp.id()].push_back(window);
    lent.is_ending = true;
    waiting_.include(lent);
    qps_.schedule();
    return false;
}

void Loans::revoke(LoanId id)
{
    if (const auto found = lent_.find(id); found != lent_.end())
        revoke(found->second);
}

void Loans::revoke(Lent& lent)
{
    if (lent.is_ending || std::exchange(lent.is_revoked, true))
        return;
    ++revoked_;
    lent.windows.clear();
    lent.registration.reset();
}

void Loans::revoke_all()
{
    for (auto& [id, lent] : lent_)
        revoke(lent);
}

void Loans::erase(Lent& lent)
{
    waiting_.exclude(lent);
    revoked_ -= lent.is_revoked ? 1 : 0;
    if (lent.list)
        used_slots_.reset(lent.list->serial % WindowList::slots);
    lent_.erase(lent_.find(lent.id));
}

void Loans::drop_all()
{
    while (!lent_.empty())
        erase(lent_.begin()->second);
}

} // namespace weft::verbs
