#include "link/link.h"

#include <algorithm>

namespace weft {
namespace {

LinkId find_link(auto matches)
{
    const auto types = link_types();
    return static_cast<LinkId>(std::ranges::find_if(types, matches) - types.begin());
}

} // namespace

Connection::Connection(Link& link, Peer& peer, bool is_local)
    : ListHook{}, link_(link), peer_(peer), is_local_(is_local)
{
    link_.connections_.push_back(*this);
    ++link_.connection_count_;
    link_.local_connection_count_ += is_local_ ? 1 : 0;
}

Connection::~Connection()
{
    link_.connections_.remove(*this);
    --link_.connection_count_;
    link_.local_connection_count_ -= is_local_ ? 1 : 0;
}

BufferView Connection::gather(Outbox& outbox, std::span<iovec> storage)
{
    constexpr std::size_t longest_packing = 96_KiB; // It stays in the cache, and off mmap.
    if (outbox.has_generic()) [[unlikely]]
        outbox.pack_ahead(longest_packing);
    return outbox.gather(storage);
}

Link::Link(const LinkType& type, const LinkContext& context)
    : type_(type), id_(id_of(type)), context_(context)
{}

bool Link::check_keepalives(Instant now)
{
    bool has_any = false;
    connections_.for_each([&](Connection& connection) {
        Keepalive* keepalive = connection.keepalive();
        has_any |= keepalive != nullptr;
        if (keepalive && keepalive->is_suspect(now))
            sink().give_up(connection.peer(), "it fell silent", keepalive->last_heard());
    });
    return has_any;
}

void name_links()
{
    static constinit std::array<std::string_view, page::most_links> names;
    std::ranges::transform(link_types(), names.begin(), &LinkType::name);
    link_names = std::span{names}.first(link_types().size());
}

const LinkType& type_of(LinkId link)
{
    return *link_types()[index_of(link)];
}

LinkId id_of(const LinkType& type)
{
    return find_link([&](const LinkType* one) { return one == &type; });
}

LinkMask links_on(SocketKind socket, const Settings& settings)
{
    LinkMask mask = 0;
    for (const LinkId link : settings.links)
        mask |= type_of(link).socket == socket ? mask_of(link) : 0;
    return mask;
}

LinkId first_link_on(SocketKind socket)
{
    return find_link([&](const LinkType* one) { return one->socket == socket; });
}

} // namespace weft
