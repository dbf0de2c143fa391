#include "link/link_set.h"

#include "base/log.h"

namespace weft {

LinkSet::LinkSet(Sink& sink, const Settings& settings, std::function<void()> on_new_input)
    : shm_({sink, control_}), links_{&shm_}, on_new_input_(std::move(on_new_input)),
      keepalive_period_(patience_for(settings.timeout) / 8)
{
    for (const LinkType* type : link_types()) {
        if (type->open && (type->socket == SocketKind::none || settings.allows(id_of(*type)))) {
            links_.push_back(owned_.emplace_back(type->open({sink, control_}, settings)).get());
            has_direct_paths_ |= type->has_direct_path;
        }
    }
    for (Link* link : links_)
        by_id_[index_of(link->id())] = link;
    polled_.reserve(links_.size() + 1); // so that review() cannot fail
}

const WakeSocket* LinkSet::wake_socket_at(const std::optional<IpAddress>& ip, PortRange ports)
{
    if (const auto found = std::ranges::find(wake_sockets_, ip, &WakeSocket::ip);
        found != wake_sockets_.end())
        return &*found;
    try {
        return &wake_sockets_.emplace_back(control_, ip, ports);
    } catch (const Error& error) {
        log::info(concat("peers cannot wake the progress thread: ", error.what()));
        return nullptr;
    }
}

void LinkSet::also_poll(Pollable* input)
{
    other_input_ = input;
    review();
}

void LinkSet::review()
{
    const std::size_t polled_before = polled_.size();
    polled_.clear();
    local_peers_ = 0;
    std::size_t links_in_use = 0;
    for (Link* link : links_) {
        if (link != &shm_ && link->needs_polls())
            polled_.push_back(link);
        if (link->id() != LinkId::self) {
            local_peers_ += link->local_connection_count();
            links_in_use += link->connection_count() > 0 ? 1 : 0;
        }
    }
    if (other_input_)
        polled_.push_back(other_input_);
    is_all_local_ = polled_.empty();
    shares_time_ = links_in_use > 1;
    if (!is_all_local_ && next_keepalives_ == never)
        next_keepalives_ = {};
    shm_.channels().set_has_company(!is_all_local_);
    if (polled_.size() > polled_before)
        on_new_input_();
}

Instant LinkSet::on_timer(Instant now)
{
    if (now >= next_keepalives_) {
        bool has_any = false;
        for (Link* link : links_)
            has_any |= link->check_keepalives(now);
        next_keepalives_ = has_any ? now + keepalive_period_ : never;
    }
    Instant next = next_keepalives_;
    for (Link* link : links_)
        next = std::min(next, link->on_timer(now));
    return next;
}

void LinkSet::withdraw(const LinkUser& user, std::uint64_t key, StartedAccesses started)
{
    for (Link* link : links_)
        link->withdraw(user, key, started);
}

void LinkSet::forget(const LinkUser& user)
{
    for (Link* link : links_)
        link->forget(user);
    review();
}

void drop_unusable_links(Settings& settings)
{
    // Worst first, so that the best stays if no other does. Each connection then fails with its
    // cause.
    for (std::size_t i = settings.links.size(); i-- > 0;) {
        const LinkType& type = type_of(settings.links[i]);
        const std::optional<Error> error =
            type.check_available ? type.check_available(settings) : std::nullopt;
        if (!error)
            continue;
        const bool is_last = settings.links.size() == 1;
        if (error->code() != ENODEV)
            log::notice(concat(error->what(),
                               is_last ? "; no peer can be reached" : "; peers use other links"));
        else if (is_last)
            throw Error(ENODEV, "FI_WEFT_LINKS allows only ", type.name, ", but ", error->what(),
                        "; add shm or tcp");
        if (!is_last)
            settings.links.erase(settings.links.begin() + static_cast<std::ptrdiff_t>(i));
    }
}

} // namespace weft
