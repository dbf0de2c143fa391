// Forming a group from what is left of another. The lowest rank that lives collects the new names
// over the old endpoints, and hands out the list.
#include "forming.h"
#include "messages.h"
#include "text.h"

namespace weft::runtime {

namespace {

using namespace std::chrono_literals;

const Tag tag_of_name = Tag::of(Channel::regroup, 0);
const Tag tag_of_list = Tag::of(Channel::regroup, 1);

// Waits until then. Returns false if its other rank is gone, and nothing if it is late.
std::optional<bool> outcome_by(detail::Request& request, Instant deadline)
{
    if (!request.wait_for(std::chrono::milliseconds{milliseconds_until(deadline)}))
        return std::nullopt;
    try {
        request.finish();
        return true;
    } catch (const Error&) {
        return false;
    }
}

[[noreturn]] void refuse_late(const std::vector<int>& ranks, const GroupOptions& options)
{
    throw Error(Cause::timeout,
                concat("the survivors have waited ", options.timeout, " for ", list_ranks(ranks),
                       ", still alive, to call survivors()"),
                ranks);
}

std::vector<Name> collect_names(Member& old, const Name& own)
{
    const int first = old.rank();
    std::vector<Name> heard(static_cast<std::size_t>(old.size()), own);
    std::vector<detail::Request> requests;
    for (int rank = first + 1; rank < old.size(); ++rank)
        requests.push_back(start_receive(old, detail::target_of(heard[rank]), rank, tag_of_name));

    const Instant deadline = after(old.options().timeout);
    std::vector<Name> names{own};
    std::vector<int> callers;
    std::vector<int> late;
    for (int rank = first + 1; rank < old.size(); ++rank) {
        const std::optional<bool> has_called = outcome_by(requests[rank - first - 1], deadline);
        if (!has_called) {
            late.push_back(rank);
        } else if (*has_called) {
            callers.push_back(rank);
            names.push_back(heard[rank]);
        }
    }

    // Each caller gets the ranks that are late, and the names if there are none.
    requests.clear();
    for (const int rank : callers) {
        requests.push_back(start_send(old, detail::source_of(late), rank, tag_of_list));
        if (late.empty())
            requests.push_back(start_send(old, detail::source_of(names), rank, tag_of_list));
    }
    requests.clear();
    if (!late.empty())
        refuse_late(late, old.options());
    return names;
}

// Empty if that rank is gone.
std::vector<Name> ask_for_names(Member& old, const Name& own, int leader)
{
    std::vector<int> late;
    std::vector<Name> names;
    const detail::Request offer = start_send(old, detail::source_of(own), leader, tag_of_name);
    // The leader's own wait may start as late as this one would otherwise end.
    const Instant deadline = after(old.options().timeout, after(old.options().timeout) + 1s);
    const auto await = [&](auto& list) {
        detail::Request request = start_receive(old, detail::target_of(list), leader, tag_of_list);
        const std::optional<bool> has_come = outcome_by(request, deadline);
        if (!has_come)
            refuse_late({leader}, old.options());
        return *has_come;
    };
    if (!await(late))
        return {};
    if (!late.empty())
        refuse_late(late, old.options());
    return await(names) ? names : std::vector<Name>{};
}

} // namespace

std::unique_ptr<Member> form_from_survivors(Member& old)
{
    {
        const Reactor::Lock lock = old.reactor().lock();
        if (!old.begin_regrouping())
            throw Error(Cause::invalid, "survivors() can be called only once on a group");
        old.fail({Cause::closed,
                  concat("rank ", old.rank(), " has ended the group to form one of its survivors"),
                  {old.rank()}});
    }

    auto member = std::make_unique<Member>(old.options());
    const Name own = member->name();
    std::vector<Name> names;
    for (int leader = 0; names.empty(); ++leader)
        names = leader == old.rank() ? collect_names(old, own) : ask_for_names(old, own, leader);

    const auto place = std::ranges::find(names, own);
    if (place == names.end())
        throw Error(Cause::bad_data, "the list of survivors lacks this rank");
    member->join(static_cast<int>(place - names.begin()), names);
    return member;
}

} // namespace weft::runtime
