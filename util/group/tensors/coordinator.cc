#include "coordinator.h"

#include "datatypes.h"
#include "text.h"

namespace weft::runtime {

namespace {

constexpr std::size_t most_values_told = 4;

// Stands for an allgather's first dimension.
constexpr std::int64_t any_rows = -1;

std::string shape_in(const Description& tensor)
{
    const std::string text = list_indices(tensor.shape);
    return text.starts_with("[-1") ? concat("the shape [*", text.substr(3))
                                   : concat("the shape ", text);
}

// In the order in which a disagreement is looked for.
constexpr std::array<std::string (*)(const Description&), 6> aspects{
    [](const Description& tensor) -> std::string {
        constexpr std::array names{"an allreduce", "an allgather", "a broadcast"};
        return names[static_cast<std::size_t>(tensor.collective)];
    },
    [](const Description& tensor) { return concat("the type ", tensor.type); },
    shape_in,
    [](const Description& tensor) { return concat("the root ", tensor.root); },
    [](const Description& tensor) { return concat("the operator ", tensor.op); },
    [](const Description& tensor) -> std::string {
        return tensor.device == cpu_device ? "it in the CPU's memory" : "it on a device";
    },
};

std::string with_verb(std::vector<int> ranks)
{
    std::ranges::sort(ranks);
    return list_ranks(ranks) + (ranks.size() == 1 ? " has " : " have ");
}

} // namespace

Error error_of_shutdown(int rank)
{
    return {Cause::closed, concat("rank ", rank, " has shut the tensors down"), {rank}};
}

ResponseList Coordinator::answer(const std::vector<RequestList>& lists,
                                 const std::function<bool(const std::string&)>& is_cached,
                                 Instant now)
{
    ResponseList answer;
    for (int rank = 0; rank < rules_.ranks; ++rank) {
        if (lists[rank].shutdown)
            leaving_.insert(rank);
        for (const RequestList::Request& request : lists[rank].requests) {
            const auto [place, is_new] = pending_.try_emplace(request.name);
            if (is_new && is_cached(request.name))
                answer.forgotten.push_back(request.name);
            note(place->second, rank, request, now);
            if (std::ssize(place->second.rows) == rules_.ranks) {
                answer.responses.push_back(make_response(request.name, place->second));
                pending_.erase(place);
            }
        }
    }

    if (now >= next_deadline_ || !leaving_.empty())
        review_pending(answer, now);
    // Whatever is still pending has been submitted by every rank that is leaving.
    if (!leaving_.empty() && pending_.empty() && !answer.shutdown)
        answer.shutdown = error_of_shutdown(*leaving_.begin());
    return answer;
}

void Coordinator::review_pending(ResponseList& answer, Instant now)
{
    // Ranks that hold a tensor which is only now forgotten have yet to say so, unless all is told.
    const std::set<std::string> unheard(answer.forgotten.begin(), answer.forgotten.end());
    next_deadline_ = never;
    for (auto next = pending_.begin(); next != pending_.end();) {
        auto& [name, pending] = *next;
        if (leaving_.empty() && unheard.contains(name)) {
            next_deadline_ = now;
        } else if (std::optional<Error> error = give_up_on(name, pending, now)) {
            // A late rank's tensor would be paired with the others' next one of that name.
            if (error->cause() == Cause::timeout)
                answer.shutdown = error;
            answer.responses.push_back({name, std::move(error)});
            next = pending_.erase(next);
            continue;
        }
        ++next;
    }
}

void Coordinator::note(Pending& pending, int rank, const RequestList::Request& request, Instant now)
{
    Description description = request.description;
    const bool has_rows =
        description.collective == Collective::allgather && description.shape.size() > 0;
    const std::int64_t rows = has_rows ? std::exchange(description.shape[0], any_rows) : 0;
    if (rules_.has_device_memory && description.device != cpu_device)
        description.device = 0; // Each rank may have its own.
    if (!pending.rows.emplace(rank, rows).second)
        throw Error(
            Cause::bad_data,
            concat("rank ", rank, " has listed the tensor ", in_quotes(request.name), " twice"),
            {rank});
    pending.since = std::min(pending.since, now - request.waited);
    next_deadline_ = std::min(
        next_deadline_, after(std::min(rules_.stall_warning, rules_.stall_timeout), pending.since));

    auto variant = std::ranges::find(pending.variants, description, &Variant::description);
    if (variant == pending.variants.end())
        variant = pending.variants.insert(variant, {description});
    variant->ranks.push_back(rank);
}

ResponseList::Response Coordinator::make_response(const std::string& name,
                                                  const Pending& pending) const
{
    const auto refuse = [&](Cause cause, const std::string& text, std::vector<int> ranks = {}) {
        return ResponseList::Response{name, error_about(name, cause, text, std::move(ranks))};
    };

    for (const Variant& variant : pending.variants) {
        if (variant.description.device != cpu_device && !rules_.has_device_memory)
            return refuse(Cause::unsupported,
                          concat(with_verb(variant.ranks), "it on device ",
                                 variant.description.device,
                                 ", and only the CPU's memory is supported unless weft offers "
                                 "device memory at every rank; weft_info tells whether it does"),
                          variant.ranks);
    }
    if (pending.variants.size() > 1)
        return {name, describe_disagreement(name, pending.variants)};

    const Description& tensor = pending.variants.front().description;
    if (tensor.collective == Collective::allreduce) {
        if (const auto error = why_not_reducible(tensor.type, tensor.op))
            return refuse(Cause::unsupported, *error);
    } else if (tensor.collective == Collective::broadcast) {
        if (tensor.root < 0 || tensor.root >= rules_.ranks)
            return refuse(Cause::invalid, concat("the root ", tensor.root,
                                                 " is no rank of a group of ", rules_.ranks));
    } else if (tensor.shape.size() == 0) {
        return refuse(Cause::invalid, "an allgather needs a first dimension");
    }

    ResponseList::Response response{name};
    if (tensor.collective != Collective::allgather)
        return response;
    for (const auto& [rank, rows] : pending.rows) {
        const std::size_t size = tensor.size_with_rows(rows);
        if (size > rules_.max_bytes)
            return refuse(Cause::too_large,
                          concat("rank ", rank, " has ", size, " bytes to send, and the limit is ",
                                 rules_.max_bytes, " (max_bytes)"),
                          {rank});
        response.rows.push_back(rows);
    }
    return response;
}

Error Coordinator::describe_disagreement(const std::string& name,
                                         const std::vector<Variant>& variants)
{
    std::map<std::string, std::vector<int>> holders;
    for (auto aspect = aspects.begin(); aspect != aspects.end() && holders.size() < 2; ++aspect) {
        holders.clear();
        for (const Variant& variant : variants)
            std::ranges::copy(variant.ranks,
                              std::back_inserter(holders[(*aspect)(variant.description)]));
    }

    // The largest side is presumably right, so all others are blamed.
    std::vector<std::pair<std::string, std::vector<int>>> sides(holders.begin(), holders.end());
    std::ranges::sort(sides, {}, [](const auto& side) {
        return std::pair{-std::ssize(side.second), std::ranges::min(side.second)};
    });
    std::string text;
    std::vector<int> blamed;
    for (std::size_t index = 0; index < sides.size(); ++index) {
        auto& [value, ranks] = sides[index];
        if (index < most_values_told)
            text += concat(index == 0 ? "" : ", but ", with_verb(ranks), value);
        if (index > 0)
            std::ranges::copy(ranks, std::back_inserter(blamed));
    }
    return error_about(name, Cause::mismatch, text, blamed);
}

std::optional<Error> Coordinator::give_up_on(const std::string& name, Pending& pending, Instant now)
{
    std::vector<int> gone;
    std::ranges::copy_if(leaving_, std::back_inserter(gone),
                         [&](int rank) { return !pending.rows.contains(rank); });
    if (!gone.empty())
        return error_about(name, Cause::closed, with_verb(gone) + "shut down without submitting it",
                           gone);

    const auto stall = [&](std::chrono::milliseconds waited) {
        const std::vector<int> missing = missing_from(pending);
        return error_about(name, Cause::timeout,
                           concat(with_verb(missing), "not submitted it within ", waited), missing);
    };
    const Instant warning = after(rules_.stall_warning, pending.since);
    const Instant timeout = after(rules_.stall_timeout, pending.since);
    if (now >= timeout)
        return stall(rules_.stall_timeout);
    if (now >= warning && !std::exchange(pending.is_reported, true))
        report_(stall(rules_.stall_warning).what());
    next_deadline_ = std::min({next_deadline_, timeout, pending.is_reported ? never : warning});
    return std::nullopt;
}

std::vector<int> Coordinator::missing_from(const Pending& pending) const
{
    std::vector<int> missing;
    for (int rank = 0; rank < rules_.ranks; ++rank) {
        if (!pending.rows.contains(rank))
            missing.push_back(rank);
    }
    return missing;
}

} // namespace weft::runtime
