#include "labels.h"

#include "cli/text.h"
#include "mpi_tags.h"

namespace weft::stat {
namespace {

std::string own_tag_of(const Waiting& waiting, const Process& owner)
{
    const std::uint64_t own = waiting.tag & own_bits_of(owner.mpi);
    if (const auto collective = collective_behind(waiting, owner.mpi))
        return collective->text();
    if (accepts_any_tag(waiting))
        return "any tag";
    if (owner.mpi != Mpi::none && own > own_bits_of(owner.mpi) / 2)
        return "a tag of MPI's own";
    return "tag " + std::to_string(own);
}

} // namespace

std::string describe(const Process& process)
{
    return process.command + ' ' + std::to_string(process.pid) +
           (process.rank ? ", rank " + std::to_string(*process.rank) : "");
}

std::string describe(const Endpoint& endpoint)
{
    return describe(endpoint.process) + " on " + endpoint.process.host + ", endpoint " +
           endpoint.id +
           (endpoint.context != 0 ? " context " + std::to_string(endpoint.context) : "");
}

std::string describe(const PeerName& peer)
{
    const std::string where = peer.is_remote ? " on " + peer.host : "";
    // Beside a rank, an address would be taken for another.
    if (peer.rank)
        return "rank " + std::to_string(*peer.rank) + where;
    const std::size_t at = peer.name.find('@');
    const std::string places = peer.name.substr(at == std::string::npos ? 0 : at + 1);
    const std::string who =
        (peer.pid ? "pid " + std::to_string(*peer.pid) : places.substr(0, places.find(','))) +
        where;
    return "peer" + (peer.address ? ' ' + std::to_string(*peer.address) : "") +
           (who.empty() ? "" : " (" + who + ')');
}

std::string describe(const Collective& collective, const Process& owner)
{
    const std::string name = collective.operation == "join" ? "the join for weft's first collective"
                                                            : "weft's " + collective.operation;
    constexpr std::uint64_t non_blocking_bit = 1 << 30; // in the keys of coll weft
    if (owner.mpi != Mpi::none && collective.key)
        return name + " on " + communicator_name(*collective.key & ~non_blocking_bit);
    return name + " in group " + hex(collective.group, 16);
}

std::string source_of(const Waiting& waiting)
{
    return waiting.peer ? describe(*waiting.peer) : "any peer";
}

std::string short_tag_of(const Waiting& waiting, const Process& owner)
{
    if (waiting.is(page::Waiting::is_collective))
        return "a collective";
    if (waiting.is(page::Waiting::is_send))
        return "";
    return waiting.is(page::Waiting::is_tagged) ? own_tag_of(waiting, owner) : "no tag";
}

std::string tag_of(const Waiting& waiting, const Process& owner)
{
    std::string text = short_tag_of(waiting, owner);
    if (waiting.is(page::Waiting::is_tagged) && (waiting.tag > 0xfffff || waiting.ignore != 0))
        text += " (0x" + hex(waiting.tag) +
                (waiting.ignore != 0 ? ", ignoring 0x" + hex(waiting.ignore) : "") + ')';
    return text;
}

bool have_same_own_tag(const Waiting& receive, const Waiting& message, const Process& owner)
{
    return ((receive.tag ^ message.tag) & ~receive.ignore & own_bits_of(owner.mpi)) == 0;
}

} // namespace weft::stat
