#include "labels.h"

#include "cli/text.h"

namespace weft::stat {
namespace {

std::uint64_t own_bits(const Process& owner)
{
    return ~std::uint64_t{0} >> (64 - owner.tag_bits);
}

std::string own_tag_of(const Waiting& waiting, const Process& owner)
{
    constexpr std::uint64_t least_wildcard = 0xfffff; // Each MPI's covers these.
    const std::uint64_t own = waiting.tag & own_bits(owner);
    if ((waiting.ignore & least_wildcard) == least_wildcard)
        return "any tag";
    if (owner.tag_bits < 64 && own > own_bits(owner) / 2)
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
    return describe(endpoint.process) + ", endpoint " + endpoint.id +
           (endpoint.context != 0 ? " context " + std::to_string(endpoint.context) : "");
}

std::string describe(const PeerName& peer)
{
    const std::size_t at = peer.name.find('@');
    const std::string places = peer.name.substr(at == std::string::npos ? 0 : at + 1);
    const std::string who = !peer.process        ? places.substr(0, places.find(','))
                            : peer.process->rank ? "rank " + std::to_string(*peer.process->rank)
                                                 : "pid " + std::to_string(peer.process->pid);
    return "peer" + (peer.address ? ' ' + std::to_string(*peer.address) : "") +
           (who.empty() ? "" : " (" + who + ')');
}

std::string source_of(const Waiting& waiting)
{
    return waiting.peer ? describe(*waiting.peer) : "any peer";
}

std::string tag_of(const Waiting& waiting, const Process& owner)
{
    if (waiting.is(page::Waiting::is_collective))
        return "a collective";
    if (!waiting.is(page::Waiting::is_tagged))
        return "no tag";
    std::string text = own_tag_of(waiting, owner);
    if (waiting.tag > 0xfffff || waiting.ignore != 0)
        text += " (0x" + hex(waiting.tag) +
                (waiting.ignore != 0 ? ", ignoring 0x" + hex(waiting.ignore) : "") + ')';
    return text;
}

bool have_same_own_tag(const Waiting& receive, const Waiting& message, const Process& owner)
{
    return ((receive.tag ^ message.tag) & ~receive.ignore & own_bits(owner)) == 0;
}

} // namespace weft::stat
