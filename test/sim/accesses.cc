#include "sim/accesses.h"

#include <rdma/fi_domain.h>

#include "sim/blame.h"

namespace weft::sim {
namespace {

constexpr std::uint64_t wrong_key = UINT64_MAX;

} // namespace

Accesses::Window::Window(Random& random, const End& initiator, std::size_t size)
    : initiator(initiator), initial(noise(random, size)), model(initial), memory(random, initial),
      region(memory.view(), 0, FI_REMOTE_READ | FI_REMOTE_WRITE)
{
    CHECK(initiator.far->node.regions.add(initiator.rank, region));
}

void Accesses::Window::close()
{
    if (last_contents)
        return;
    Node& owner = initiator.far->node;
    owner.regions.remove(initiator.rank);
    initiator.far->shortcut.withdraw(initiator.rank);
    owner.engine.target().revoke(initiator.rank, region);
    last_contents = memory.contents();
    memory.scribble_and_free();
}

Accesses::Operation& Accesses::Window::operation_of(const DirectAccess& access)
{
    const auto found = std::find_if(operations.begin(), operations.end(), [&](Operation& other) {
        const BufferView local = access.is_read ? other.result.view() : other.source.view();
        return !other.is_complete && local.size > 0 &&
               Cursor{local}.next(1).data() == Cursor{access.local}.next(1).data();
    });
    CHECK(found != operations.end());
    return *found;
}

void Accesses::Window::predict_again()
{
    model = initial;
    for (Operation& operation : operations)
        operation.predict(model);
}

void Accesses::Operation::apply(ByteVector& memory, auto after_byte) const
{
    const std::byte* operand = operands.data();
    const std::byte kept{static_cast<std::uint8_t>(flags & FI_ATOMIC ? 0xff : 0)};
    if (has_wrong_key || operands.empty())
        return;
    for (const Range& range : ranges) {
        std::byte* cells = memory.data();
        for (std::size_t at = range.address; at < range.address + range.size; ++at) {
            const std::byte old = cells[at];
            cells[at] = static_cast<std::byte>(std::to_integer<int>(old & kept) +
                                               std::to_integer<int>(*operand++));
            after_byte(at, old);
        }
    }
}

void Accesses::Operation::predict(ByteVector& model)
{
    expected.clear();
    if (flags & FI_WRITE) {
        apply(model, [](std::size_t, std::byte) {});
    } else if (flags & FI_ATOMIC) {
        apply(model, [&](std::size_t, std::byte old) { expected.push_back(old); });
    } else {
        for (const Range& range : ranges) {
            const std::byte* first = model.data() + range.address;
            expected.insert(expected.end(), first, first + range.size);
        }
    }
}

Accesses::Accesses(Random& random, Network& network)
    : random_(random), network_(network), windows_(network.ends().size())
{
    for (End& end : network.ends())
        watch_direct_path(end);
}

Accesses::~Accesses()
{
    for (End& end : network_.ends())
        end.shortcut.on_unrepeatable = [](auto...) {};
}

// A target that changes what it has been sent, as one clears a flag, shows a write that lands
// twice.
void Accesses::watch_direct_path(End& initiator)
{
    initiator.shortcut.on_written = [&](const DirectAccess& access, MutableBytes memory) {
        if (random_.one_in(2))
            return;
        Window& window = window_of(initiator);
        Operation& write = window.operation_of(access);
        write.operands = noise(random_, memory.size());
        write.is_overwritten = true;
        std::copy(write.operands.begin(), write.operands.end(), memory.begin());
        window.predict_again();
    };
    initiator.shortcut.on_unrepeatable = [&](const DirectAccess& access, bool is_carried_out) {
        Window& window = window_of(initiator);
        Operation& operation = window.operation_of(access);
        operation.must_fail = true;
        if (!is_carried_out) {
            operation.operands.clear();
            window.predict_again();
        }
    };
}

// ---- Calls

Accesses::Window& Accesses::window_of(const End& initiator)
{
    std::unique_ptr<Window>& window = windows_[initiator.index];
    if (!window) {
        const std::size_t most = 2 * network_.shape().largest;
        const std::size_t size = prefers_long ? most : 1 + random_.size_up_to(most);
        window = std::make_unique<Window>(random_, initiator, size);
    }
    return *window;
}

std::vector<Range> Accesses::choose_ranges(const Window& window, std::size_t longest)
{
    std::vector<Range> ranges(random_.one_in(3) ? 1 + random_.below(range_limit) : 1);
    for (Range& range : ranges) {
        const std::size_t most = std::min(longest, window.model.size());
        const std::size_t size = ranges.size() > 1 ? random_.up_to(most)
                                 : prefers_long    ? most - random_.up_to(most)
                                                   : random_.size_up_to(most);
        range = {random_.up_to(window.model.size() - size), size, window.initiator.rank};
    }
    return ranges;
}

bool Accesses::start(End& end)
{
    Window& window = window_of(end);
    const bool is_atomic = random_.one_in(3);
    const bool fetches = random_.one_in(2);
    const bool modifies = is_atomic || !fetches;
    const bool has_wrong_key = random_.one_in(16);
    std::vector<Range> ranges = choose_ranges(window, is_atomic ? snapshot_max : SIZE_MAX);
    if (has_wrong_key)
        ranges[random_.below(ranges.size())].key = wrong_key;
    std::size_t size = 0;
    for (const Range& range : ranges)
        size += range.size;
    const bool is_fenced = (modifies && window.has_long_read) || (may_fence && random_.one_in(20));
    const std::uint64_t flags = FI_COMPLETION | (is_atomic ? FI_ATOMIC : FI_RMA) |
                                (fetches ? FI_READ : FI_WRITE) | (is_fenced ? FI_FENCE : 0);

    ByteVector operands = noise(random_, modifies ? size : 0);
    ScatteredBytes source{random_, operands};
    Operation& operation = window.operations.emplace_back(
        Operation{window,
                  std::move(ranges),
                  flags,
                  has_wrong_key,
                  std::move(operands),
                  std::move(source),
                  {random_, fetches ? size : 0, 1 + random_.up_to(iov_limit - 1)}});
    const int result = network_.submit(end, RmaRequest{.source = operation.source.view(),
                                                       .result = operation.result.view(),
                                                       .ranges = operation.ranges,
                                                       .flags = flags,
                                                       .context = &operation,
                                                       .datatype = FI_UINT8,
                                                       .op = FI_SUM});
    if (result == -FI_EAGAIN) {
        window.operations.pop_back();
        return false;
    }
    CHECK_EQ(result, 0);
    ++end.accesses_started;
    window.has_long_read = (window.has_long_read && !is_fenced) || is_long_read(flags, size);
    operation.predict(window.model);
    return true;
}

void Accesses::close_region(const End& initiator)
{
    window_of(initiator).close();
}

// An endpoint that has closed no longer touches its domain's regions.
void Accesses::on_closed(Rank rank)
{
    for (const std::unique_ptr<Window>& window : windows_) {
        if (window && window->initiator.far->rank == rank && !window->last_contents) {
            window->initiator.far->shortcut.withdraw_all();
            window->last_contents = window->memory.contents();
            window->memory.scribble_and_free();
        }
    }
}

// ---- Checks

void Accesses::end_once(const fi_cq_tagged_entry& entry)
{
    Operation& operation = *static_cast<Operation*>(entry.op_context);
    CHECK(!std::exchange(operation.is_complete, true));
    operation.source.scribble_and_free();
    operation.result.scribble_and_free();
}

void Accesses::check_entry(const fi_cq_tagged_entry& entry, const Failure* failure)
{
    Operation& operation = *static_cast<Operation*>(entry.op_context);
    const Window& window = operation.window;
    CHECK(!operation.is_complete);
    if (!failure) {
        CHECK(!operation.has_wrong_key && !operation.must_fail);
        CHECK(same_bytes(operation.result.contents(), operation.expected));
        operation.has_succeeded = true;
    } else if (failure->code == FI_EKEYREJECTED) {
        CHECK(operation.has_wrong_key || window.last_contents);
    } else if (failure->code == FI_ECANCELED) {
        CHECK(window.last_contents.has_value());
        ++cut_short_;
    } else if (failure->code == FI_ECONNABORTED) {
        CHECK(operation.must_fail);
        CHECK_CONTAINS(failure->text, window.initiator.peer.label());
        not_repeated_ += operation.is_overwritten ? 1 : 0;
    } else {
        check_peer_is_to_blame(window.initiator, *failure);
    }
    end_once(entry);
}

void Accesses::check_all_have_ended() const
{
    for (const std::unique_ptr<Window>& window : windows_) {
        if (!window || !window->initiator.node.is_running())
            continue;
        for (const Operation& operation : window->operations)
            CHECK(operation.is_complete);
    }
}

void Accesses::check_memory()
{
    for (const std::unique_ptr<Window>& window : windows_) {
        if (!window)
            continue;
        const End& initiator = window->initiator;
        if (window->last_contents)
            check_stopped_midway(*window, *window->last_contents);
        else if (initiator.is_doomed || initiator.far->node.is_closed)
            check_stopped_midway(*window, window->memory.contents());
        else
            CHECK(same_bytes(window->memory.contents(), window->model));
    }
}

// The ranges of its payload land in any order.
bool Accesses::is_partly_applied(const Operation& write, const ByteVector& before,
                                 const ByteVector& contents)
{
    if (!(write.flags & FI_RMA) || write.ranges.size() != 1 || write.has_succeeded)
        return false;
    ByteVector expected = before;
    write.apply(expected, [&](std::size_t at, std::byte old) {
        if (contents[at] == old)
            expected[at] = old;
    });
    return same_bytes(expected, contents);
}

// The memory must be as it would be at some moment after the last success, had the operations been
// applied once each and in order. Only a write may stop in the middle.
void Accesses::check_stopped_midway(const Window& window, const ByteVector& contents)
{
    ByteVector replica = window.initial;
    std::size_t differences = 0;
    for (std::size_t at = 0; at < replica.size(); ++at)
        differences += replica[at] != contents[at] ? 1 : 0;

    bool has_matched = differences == 0;
    for (const Operation& operation : window.operations) {
        has_matched = has_matched || is_partly_applied(operation, replica, contents);
        operation.apply(replica, [&](std::size_t at, std::byte old) {
            differences += replica[at] != contents[at] ? 1 : 0;
            differences -= old != contents[at] ? 1 : 0;
            has_matched |= differences == 0 && (operation.flags & FI_RMA);
        });
        has_matched = differences == 0 || (has_matched && !operation.has_succeeded);
    }
    CHECK(has_matched);
}

} // namespace weft::sim
