#include "collectives.h"

#include "blame.h"
#include "datatypes.h"
#include "messages.h"
#include "text.h"

namespace weft::runtime {

namespace {

// What one rank is about to do.
struct Intent {
    std::uint64_t bytes;   // that it has for the reader, or for a broadcast has room for
    std::uint64_t largest; // that it has for any rank
    std::uint64_t limit;
    std::uint64_t element_size; // of its target
    std::int32_t root;
    std::uint8_t kind;
    DataType type;
    std::uint8_t can_resize;
    std::uint8_t unused = 0;
};
static_assert(std::has_unique_object_representations_v<Intent>);
static_assert(sizeof(Intent) == 40, "blame.cc knows its exchange by this");
using Intents = std::vector<Intent>;

Intent intent_for(const Member& member, fi_collective_op kind, Root root, std::size_t bytes,
                  const detail::Target& target)
{
    return {bytes,
            bytes,
            member.options().max_bytes,
            target.buffer.element_size,
            root.value_or(-1),
            static_cast<std::uint8_t>(kind),
            target.buffer.type,
            target.resize != nullptr};
}

std::string describe(const Intent& intent)
{
    if (intent.kind == FI_BROADCAST)
        return concat("a broadcast from rank ", intent.root);
    if (intent.kind == FI_GATHER)
        return concat("a gather at rank ", intent.root);
    return intent.kind == FI_ALLGATHER ? "an allgather" : "an all-to-all";
}

[[noreturn]] void refuse_pair(Cause cause, int one, const std::string& what_one_does, int other,
                              const std::string& what_other_does)
{
    throw Error(
        cause, concat("rank ", one, " ", what_one_does, ", and rank ", other, " ", what_other_does),
        {one, other});
}

// An all-to-all has one intent for each rank, and the others one for all.
Task share_intents(Member& member, const Intents& own, Intents& all)
{
    all.resize(static_cast<std::size_t>(member.size()));
    fi_weft_collective call =
        call_on_bytes(own.front().kind == FI_ALLTOALL ? FI_ALLTOALL : FI_ALLGATHER, sizeof(Intent));
    call.buf = own.data();
    call.result = all.data();
    co_await member.collective(call);

    for (int rank = 0; rank < member.size(); ++rank) {
        const Intent& intent = all[rank];
        if (intent.kind != all[0].kind || intent.root != all[0].root)
            refuse_pair(Cause::mismatch, 0, "has started " + describe(all[0]), rank,
                        describe(intent));
    }
}

Intents::const_iterator strictest_in(const Intents& all)
{
    return std::ranges::min_element(all, {}, &Intent::limit);
}

void check_limit(const Intents& all, int sender, Intents::const_iterator strictest)
{
    const std::size_t bytes = std::max(all[sender].bytes, all[sender].largest);
    if (bytes > strictest->limit)
        throw Error(Cause::too_large,
                    concat("rank ", sender, " has ", bytes, " bytes to send, and rank ",
                           strictest - all.begin(), " takes at most ", strictest->limit,
                           " (max_bytes)"),
                    {sender});
}

void check_fit(const Intents& all, int sender, int receiver)
{
    const Intent& sent = all[sender];
    const Intent& place = all[receiver];
    const auto refuse = [&](const auto&... expected) {
        refuse_pair(Cause::mismatch, sender, concat("has ", sent.bytes, " bytes of ", sent.type),
                    receiver, concat("expects ", expected...));
    };
    if (!are_compatible(sent.type, place.type))
        refuse(place.type);
    if (!place.can_resize && sent.bytes != place.bytes)
        refuse(place.bytes, " bytes");
    if (place.element_size == 0 || sent.bytes % place.element_size != 0)
        refuse("elements of ", place.element_size, " bytes");
}

// Returns the size of each rank's part.
std::vector<std::size_t> parts_in(const Intents& all)
{
    std::vector<std::size_t> sizes;
    const auto strictest = strictest_in(all);
    for (int rank = 0; rank < std::ssize(all); ++rank) {
        check_limit(all, rank, strictest);
        check_fit(all, rank, 0);
        check_fit(all, 0, rank);
        sizes.push_back(all[rank].bytes);
    }
    return sizes;
}

void make_room_for_parts(detail::Target& target, const std::vector<std::size_t>& sizes)
{
    target.starts->assign(1, 0);
    for (const std::size_t size : sizes)
        target.starts->push_back(target.starts->back() + size);
    make_room(target, target.starts->back());
}

// The other ranks count on this one by now, so if it cannot go on, the group cannot.
Task move_data(Member& member, fi_weft_collective call, const detail::Buffer* source,
               const detail::Buffer& result)
try {
    co_await member.collective(call, source, &result);
} catch (const Error& error) {
    if (error.ranks().empty())
        member.fail(error_at(member.rank()));
    member.throw_if_failed();
    throw;
}

struct GuardedReducer {
    static void reduce(void* values, const void* operands, std::size_t count, void* argument)
    {
        auto& self = *static_cast<GuardedReducer*>(argument);
        try {
            self.reducer.reduce(values, operands, count);
        } catch (...) {
            self.error = std::current_exception();
        }
    }

    detail::Reducer& reducer;
    std::exception_ptr error{};
};

[[noreturn]] void refuse_reduction(int rank, const std::exception_ptr& own_error)
{
    const std::string text = concat("the reducer has thrown an exception at rank ", rank);
    try {
        if (own_error)
            std::rethrow_exception(own_error);
    } catch (const std::exception& error) {
        throw Error(Cause::bad_data, concat(text, ": ", printable(error.what())), {rank});
    } catch (...) {
    }
    throw Error(Cause::bad_data, text, {rank});
}

} // namespace

fi_weft_collective call_on_bytes(fi_collective_op kind, std::size_t count, Root root)
{
    fi_weft_collective call{};
    call.coll = kind;
    call.count = count;
    call.datatype = FI_UINT8;
    call.root_addr = static_cast<fi_addr_t>(root.value_or(0));
    return call;
}

Task reduce(Member& member, const detail::Buffer& values, Op op, Root root)
{
    fi_weft_collective call = call_on_bytes(root ? FI_REDUCE : FI_ALLREDUCE, values.count, root);
    choose_reduction(call, values.type, op);
    return member.collective(call, &values, &values);
}

Task reduce(Member& member, const detail::Buffer& values, detail::Reducer& reducer, Root root)
{
    GuardedReducer guarded{reducer};
    const fi_weft_reducer own{GuardedReducer::reduce, &guarded, values.element_size};
    fi_weft_collective call = call_on_bytes(root ? FI_REDUCE : FI_ALLREDUCE, values.count, root);
    call.reducer = &own;
    co_await member.collective(call, &values, &values);
    if (!reducer.may_throw)
        co_return;

    // What a reducer has left half done may have reached any rank.
    std::int32_t culprit = guarded.error ? member.rank() : member.size();
    const detail::Buffer buffer = detail::buffer_of(culprit);
    co_await reduce(member, buffer, Op::min);
    if (culprit != member.size())
        refuse_reduction(culprit, guarded.error);
}

Task broadcast(Member& member, detail::Target& value, int root)
{
    const Intents own(1, intent_for(member, FI_BROADCAST, root, value.buffer.bytes(), value));
    Intents all;
    co_await share_intents(member, own, all);
    for (int rank = 0; rank < member.size(); ++rank)
        check_fit(all, root, rank);
    if (value.resize || std::ranges::any_of(all, &Intent::can_resize))
        check_limit(all, root, strictest_in(all));

    make_room(value, all[root].bytes);
    co_await move_data(member, call_on_bytes(FI_BROADCAST, value.buffer.bytes(), root), nullptr,
                       value.buffer);
}

Task gather(Member& member, const detail::Buffer& source, detail::Target& target, Root root)
{
    const fi_collective_op kind = root ? FI_GATHER : FI_ALLGATHER;
    Intents own(1, intent_for(member, kind, root, source.bytes(), target));
    own.front().type = source.type;
    Intents all;
    co_await share_intents(member, own, all);
    const std::vector<std::size_t> sizes = parts_in(all);

    if (!root || *root == member.rank())
        make_room_for_parts(target, sizes);
    fi_weft_collective call = call_on_bytes(kind, 0, root);
    call.counts = sizes.data();
    co_await move_data(member, call, &source, target.buffer);
}

Task alltoall(Member& member, const detail::Buffer& source, const std::vector<std::size_t>& sizes,
              detail::Target& target)
{
    Intents own;
    const std::size_t largest = std::ranges::max(sizes);
    for (const std::size_t size : sizes) {
        Intent& intent = own.emplace_back(intent_for(member, FI_ALLTOALL, {}, size, target));
        intent.largest = largest;
        intent.type = source.type;
    }
    Intents all;
    co_await share_intents(member, own, all);
    const std::vector<std::size_t> result_sizes = parts_in(all);

    make_room_for_parts(target, result_sizes);
    fi_weft_collective call = call_on_bytes(FI_ALLTOALL, 0);
    call.counts = sizes.data();
    call.result_counts = result_sizes.data();
    co_await move_data(member, call, &source, target.buffer);
}

} // namespace weft::runtime
