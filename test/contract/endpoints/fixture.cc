#include "fixture.h"

#include <netinet/in.h>
#include <rdma/fi_tagged.h>

#include <cstdlib>

namespace weft::test {
namespace {

std::atomic<std::uint64_t> unused_seed{2'000'000}; // Clear of the seeds that tests choose.

Event take_error(fid_eq* eq)
{
    Bytes data(2 * cm_data_max);
    fi_eq_err_entry entry{};
    entry.err_data = data.data();
    entry.err_data_size = data.size();
    CHECK_EQ(fi_eq_readerr(eq, &entry, 0), sizeof entry);
    CHECK_EQ(entry.context, entry.fid->context);
    std::array<char, 1024> buffer{};
    std::string text =
        fi_eq_strerror(eq, entry.prov_errno, entry.err_data, buffer.data(), buffer.size());
    data.resize(entry.err_data_size);
    return {.error = entry.err, .source = entry.fid, .data = data, .text = text};
}

std::unique_ptr<Side> partner_for(Side& first, fi_ep_type type, const Options& options)
{
    if (type == FI_EP_MSG)
        return Listener{domain_for(type, options)}.admit(first);
    auto second = std::make_unique<Side>(domain_for(type, options));
    first.aim_at(second->name());
    second->aim_at(first.name());
    return second;
}

} // namespace

SharedDomain domain_for(fi_ep_type type, const Options& options,
                        const std::function<void(fi_info&)>& adjust)
{
    const auto domain = std::make_shared<Domain>(options);
    const Info hints = hints_for(options);
    hints->ep_attr->type = type;
    if (adjust)
        adjust(*hints);
    domain->info = find_info(hints.get(), options.node, options.service,
                             options.node || options.service ? FI_SOURCE : 0);
    CHECK(domain->info != nullptr);
    CHECK_EQ(domain->info->ep_attr->type, type);
    fid_domain* opened = nullptr;
    CHECK_EQ(fi_domain(domain->fabric.get(), domain->info.get(), &opened, nullptr), 0);
    domain->domain.reset(opened);
    return domain;
}

void for_each_format(const std::function<void(const Options&)>& body)
{
    for (const Options& options :
         {Options{}, Options{.addr_format = FI_SOCKADDR_IN, .node = "127.0.0.1"},
          Options{.addr_format = FI_SOCKADDR_IN6, .node = "::1"}}) {
        const Note note{"node", options.node};
        if (options.addr_format != FI_SOCKADDR_IN6 || has_ipv6_loopback())
            body(options);
    }
}

Name address_of(fid& object)
{
    Name name(FI_NAME_MAX);
    std::size_t length = name.size();
    CHECK_EQ(fi_getname(&object, name.data(), &length), 0);
    return {name.data(), name.data() + length};
}

std::uint16_t port_of(const Name& address)
{
    if (address.size() > sizeof(sockaddr_in6))
        return port_in(address);
    sockaddr_in head{}; // IPv6 has its port in the same place.
    std::memcpy(&head, address.data(), sizeof head);
    return ntohs(head.sin_port);
}

Name address_at(const Domain& domain, std::uint16_t port)
{
    const Info hints = hints_for(domain.options);
    hints->ep_attr->type = domain.info->ep_attr->type;
    const char* node = domain.options.addr_format == FI_SOCKADDR_IN6 ? "::1" : "127.0.0.1";
    const Info info = find_info(hints.get(), node, std::to_string(port).c_str());
    CHECK(info != nullptr);
    const auto* address = static_cast<const std::uint8_t*>(info->dest_addr);
    return {address, address + info->dest_addrlen};
}

std::function<void(fi_info&)> with_auth_key(const std::string& key)
{
    return [key](fi_info& hints) {
        hints.ep_attr->auth_key = reinterpret_cast<std::uint8_t*>(strdup(key.c_str()));
        hints.ep_attr->auth_key_size = key.size();
    };
}

std::optional<Event> Events::take(std::optional<int> timeout_ms, std::size_t room_for_data) const
{
    constexpr std::size_t head = sizeof(fi_eq_cm_entry);
    const std::size_t room = head + room_for_data;
    Bytes buffer = blank(room + 64);
    std::uint32_t kind = 0;
    const ssize_t size = timeout_ms ? fi_eq_sread(eq(), &kind, buffer.data(), room, *timeout_ms, 0)
                                    : fi_eq_read(eq(), &kind, buffer.data(), room, 0);
    if (size == -FI_EAGAIN)
        return {};
    if (size == -FI_EAVAIL)
        return take_error(eq());
    CHECK_GE(size, head);
    CHECK_LE(size, room);
    check_blank(ByteView{buffer}.subspan(size));
    const auto* entry = reinterpret_cast<const fi_eq_cm_entry*>(buffer.data());
    return Event{.kind = kind,
                 .source = entry->fid,
                 .info = Info{entry->info},
                 .data = {buffer.begin() + head, buffer.begin() + size}};
}

Event Events::next(Where where) const
{
    std::optional<Event> event;
    wait_until([&] { return (event = take()).has_value(); }, where);
    return std::move(*event);
}

Event Events::expect(std::uint32_t kind, const fid& source, Where where) const
{
    Event event = next(where);
    if (event.error != 0 || event.kind != kind || event.source != &source) {
        fail("expected event " + std::to_string(kind) + ", but got " + std::to_string(event.kind) +
                 (event.source == &source ? " " : " of another object ") + event.text,
             where);
    }
    return event;
}

void Events::check_empty(Where where) const
{
    settle();
    if (const std::optional<Event> event = take())
        fail("expected no event, but got " + std::to_string(event->kind) + " " + event->text,
             where);
}

Op& Poster::outgoing(std::size_t size, std::optional<std::uint64_t> seed)
{
    const std::uint64_t chosen = seed.value_or(unused_seed++);
    return ops_.emplace_back(pattern(size, chosen), chosen);
}

ssize_t Poster::try_send(Op& op, const Envelope& envelope) const
{
    iovec iov{op.data(), op.size()};
    void* descriptor = nullptr;
    regions_.translate(iov.iov_base, descriptor);
    const std::uint64_t data = envelope.data.value_or(0);
    const fi_msg plain{&iov, &descriptor, 1, peer, &op, data};
    const fi_msg_tagged tagged{&iov, &descriptor, 1, peer, envelope.tag, 0, &op, data};
    return envelope.tagged ? fi_tsendmsg(ep(), &tagged, flags_of(envelope))
                           : fi_sendmsg(ep(), &plain, flags_of(envelope));
}

ssize_t Poster::try_receive(Op& op, const Envelope& wanted) const
{
    op.multi_receive = (wanted.flags & FI_MULTI_RECV) != 0;
    iovec iov{op.data(), op.size()};
    void* descriptor = nullptr;
    regions_.translate(iov.iov_base, descriptor);
    const fi_msg plain{&iov, &descriptor, 1, wanted.source, &op, 0};
    const fi_msg_tagged tagged{&iov,       &descriptor,   1,   wanted.source,
                               wanted.tag, wanted.ignore, &op, 0};
    return wanted.tagged ? fi_trecvmsg(ep(), &tagged, flags_of(wanted))
                         : fi_recvmsg(ep(), &plain, flags_of(wanted));
}

Op& Poster::send(std::size_t size, const Envelope& envelope, Where where)
{
    Op& op = outgoing(size, envelope.seed);
    post([&] { return try_send(op, envelope); }, where);
    return op;
}

Op& Poster::receive(std::size_t capacity, const Envelope& envelope, Where where)
{
    Op& op = incoming(capacity);
    post([&] { return try_receive(op, envelope); }, where);
    return op;
}

Side::Side(SharedDomain domain, const Setup& setup)
    : Poster{std::move(domain)}, events{*domain_}, cq_{domain_->open_cq()}, counters{[&] {
          open(setup);
      }}
{}

void Side::open(const Setup& setup)
{
    fid_ep* opened = nullptr;
    fi_info* info = setup.info != nullptr ? setup.info : domain_->info.get();
    CHECK_EQ(fi_endpoint(domain_->domain.get(), info, &opened, this), 0);
    Owned<fid_ep> endpoint{opened}; // If a check fails, it is closed before its queues.
    const auto bind = [&](fid& object, std::uint64_t flags) {
        const Note note{"class", object.fclass};
        CHECK_EQ(fi_ep_bind(opened, &object, flags), 0);
    };
    if (setup.shared != nullptr)
        bind(*setup.shared, 0);
    bind(cq_->fid, FI_TRANSMIT | FI_RECV);
    if (domain_->options.counted != 0) {
        counter_ = domain_->open_counter();
        bind(counter_->fid, domain_->options.counted);
    }
    if (info->ep_attr->type == FI_EP_DGRAM) {
        own_av_ = domain_->open_av();
        av_ = setup.av != nullptr ? setup.av : own_av_.get();
        bind(av_->fid, 0);
        if (setup.enabled)
            CHECK_EQ(fi_enable(opened), 0);
    } else if (setup.own_events) {
        bind(events.eq()->fid, 0);
    }
    ep_ = std::move(endpoint);
}

void Side::await_count(Counter which, std::uint64_t value, Where where) const
{
    const Note note{"counter", counter_names[static_cast<std::size_t>(which)]};
    wait_until([&] { return count(which) >= value; }, where);
    if (count(which) != value)
        fail("counted " + std::to_string(count(which)) + ", not " + std::to_string(value), where);
}

fi_addr_t Side::aim_at(const Name& name)
{
    CHECK_EQ(fi_av_insert(av(), name.data(), 1, &peer, 0, nullptr), 1);
    return peer;
}

void Side::connect(const Name& listener, ByteView data) const
{
    CHECK_EQ(fi_connect(ep(), listener.data(), data.data(), data.size()), 0);
}

void Side::accept(ByteView data) const
{
    CHECK_EQ(fi_accept(ep(), data.data(), data.size()), 0);
}

Event Side::expect(std::uint32_t kind, Where where) const
{
    return events.expect(kind, id(), where);
}

Event Side::expect_error(int error, Where where) const
{
    Event event = events.next(where);
    if (event.error != error) {
        fail(std::string{"expected "} + fi_strerror(error) + ", but got " +
                 fi_strerror(event.error) + " (" + event.text + ")",
             where);
    }
    CHECK_EQ(event.source, &id());
    return event;
}

bool take_entry_from(fid_cq* cq, std::optional<int> timeout_ms)
{
    Completion entry{};
    entry.queue = cq;
    fi_cq_err_entry* fields = &entry; // Every format is a prefix of this one.
    ssize_t result = timeout_ms
                         ? fi_cq_sreadfrom(cq, fields, 1, &entry.source, nullptr, *timeout_ms)
                         : fi_cq_readfrom(cq, fields, 1, &entry.source);
    if (result == -FI_EAGAIN)
        return false;
    if (result == -FI_EAVAIL) {
        std::array<char, 1024> text{};
        entry.err_data = text.data();
        entry.err_data_size = text.size() - 1;
        result = fi_cq_readerr(cq, fields, 0);
        entry.err_data = nullptr;
        entry.text = text.data();
        entry.error_data.assign(text.begin(), text.begin() + entry.err_data_size);
    }
    CHECK_EQ(result, 1);
    auto* op = static_cast<Op*>(entry.op_context);
    CHECK(op != nullptr);
    op->on_completion(std::move(entry));
    return true;
}

void Side::poll()
{
    while (take_entry()) {
    }
}

Owned<fid_pep> open_passive(const Domain& domain)
{
    fid_pep* pep = nullptr;
    CHECK_EQ(fi_passive_ep(domain.fabric.get(), domain.info.get(), &pep, nullptr), 0);
    return Owned<fid_pep>{pep};
}

Listener::Listener(SharedDomain domain, const std::function<void(fid&)>& prepare)
    : domain{std::move(domain)}, events{*this->domain}, pep_{open_passive(*this->domain)}
{
    CHECK_EQ(fi_pep_bind(pep(), &events.eq()->fid, 0), 0);
    if (prepare)
        prepare(pep_->fid);
    CHECK_EQ(fi_listen(pep()), 0);
    name = address_of(pep_->fid);
}

Event Listener::next_request(Where where) const
{
    Event request = events.expect(FI_CONNREQ, pep_->fid, where);
    CHECK(request.info != nullptr);
    return request;
}

std::unique_ptr<Side> Listener::admit(const Side& caller, Setup setup, Where where) const
{
    caller.connect(name);
    auto acceptor = admit_next(setup, where);
    caller.expect(FI_CONNECTED, where);
    return acceptor;
}

std::unique_ptr<Side> Listener::admit_next(Setup setup, Where where) const
{
    const Event request = next_request(where);
    setup.info = request.info.get();
    auto acceptor = std::make_unique<Side>(domain, setup);
    acceptor->accept();
    acceptor->expect(FI_CONNECTED, where);
    return acceptor;
}

Op& send_and_hold(Side& from, const Side& to, std::size_t size, const Envelope& envelope)
{
    const std::uint64_t held = to.count(Counter::unexpected);
    Op& send = from.send(size, envelope);
    to.await_count(Counter::unexpected, held + 1);
    return send;
}

void exchange(Side& a, Side& b, std::size_t size, Where where)
{
    constexpr Envelope own_tag{.tag = 0x65'7863'6861'6e67};
    for (const auto& [from, to] : {std::pair{&a, &b}, {&b, &a}}) {
        const Op& receive = to->receive(size, own_tag, where);
        check_delivered(from->send(size, own_tag, where), receive, where);
    }
}

Duo::Duo(fi_ep_type type, const Options& options)
    : first_{std::make_unique<Side>(domain_for(type, options))},
      second_{partner_for(*first_, type, options)}, a{*first_}, b{*second_}
{}

std::unique_ptr<Side> reach(const Channel& other, Role role, fi_ep_type type,
                            const Options& options)
{
    const SharedDomain domain = domain_for(type, options);
    if (type == FI_EP_MSG && role == Role::server) {
        const Listener listener{domain};
        other.write(listener.name);
        return listener.admit_next();
    }
    auto side = std::make_unique<Side>(domain);
    if (type == FI_EP_MSG) {
        side->connect(other.read());
        side->expect(FI_CONNECTED);
    } else {
        other.write(side->name());
        side->aim_at(other.read());
    }
    return side;
}

} // namespace weft::test
