#include "diagnosis.h"

#include "labels.h"
#include "mpi_tags.h"

#include <algorithm>
#include <bit>

namespace weft::stat {
namespace {

constexpr std::size_t most_suspicions = 3;

bool fits_but_for_tag(const Waiting& receive, const Waiting& message)
{
    return receive.is(page::Waiting::is_tagged) && message.is(page::Waiting::is_tagged) &&
           message.peer &&
           (!receive.peer || receive.peer->name == message.peer->name ||
            (message.peer->address && receive.peer->address == message.peer->address));
}

// Members call the blocking collectives of a communicator in one order, and messages keep theirs.
// So none can come from a peer while a receive of another collective still waits for that peer.
// Any other message may well arrive early.
bool may_be_meant_for(const Waiting& receive, const Waiting& message, const Process& owner)
{
    const auto own = collective_behind(receive, owner.mpi);
    const auto theirs = collective_behind(message, owner.mpi);
    if (!own || !theirs)
        return !own && !theirs;
    return own->is_blocking && theirs->is_blocking && own->communicator == theirs->communicator &&
           receive.peer && own->text() != theirs->text();
}

// Null if no message is from the receive's peer.
const Waiting* nearest_miss(const Waiting& receive, const Queues& queues, const Process& owner)
{
    const auto distance = [&](const Waiting& message) {
        return std::pair{!have_same_own_tag(receive, message, owner),
                         std::popcount((receive.tag ^ message.tag) & ~receive.ignore)};
    };
    const Waiting* nearest = nullptr;
    for (const Waiting& message : queues.messages)
        if (fits_but_for_tag(receive, message) && may_be_meant_for(receive, message, owner) &&
            (!nearest || distance(message) < distance(*nearest)))
            nearest = &message;
    return nearest;
}

std::string explain(const Waiting& receive, const Waiting& message, const Process& owner)
{
    const auto own = collective_behind(receive, owner.mpi);
    if (const auto theirs = collective_behind(message, owner.mpi); own && theirs)
        return "the collectives do not match: it is in " + own->text() + ", and " +
               source_of(message) + " has sent a message of " + theirs->name;
    // An MPI awaits the answer to a synchronous send with an empty receive on the same tag, unless
    // it runs on weft's pml.
    const char* cause = !have_same_own_tag(receive, message, owner) ? "the tags do not match"
                        : receive.size == 0 && receive.ignore == 0 && owner.mpi != Mpi::open_mpi_pml
                            ? "both sides may be in MPI_Ssend"
                            : "the communicators do not match";
    return cause + (": a receive from " + source_of(receive)) + " waits for " +
           tag_of(receive, owner) + ", and " + source_of(message) + " has sent " +
           tag_of(message, owner);
}

} // namespace

std::vector<std::string> suspicions_about(const Endpoint& endpoint)
{
    std::vector<std::string> suspicions;
    if (!endpoint.queues)
        return suspicions;
    const Queues& queues = *endpoint.queues;
    const auto add = [&](const std::string& text) {
        if (suspicions.size() < most_suspicions && std::ranges::count(suspicions, text) == 0)
            suspicions.push_back(text);
    };
    for (const Waiting& receive : queues.receives)
        if (const Waiting* message = nearest_miss(receive, queues, endpoint.process))
            add(explain(receive, *message, endpoint.process));
    if (!suspicions.empty())
        return suspicions;
    for (const Waiting& message : queues.messages)
        if (message.is(page::Waiting::is_with_sender) &&
            !message.is(page::Waiting::is_collective) &&
            !collective_behind(message, endpoint.process.mpi))
            add("a receive is missing: " + source_of(message) + " waits to send " +
                tag_of(message, endpoint.process));
    return suspicions;
}

} // namespace weft::stat
