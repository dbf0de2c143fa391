// How a connection comes about, and each way in which it fails to.
#include "fixture.h"

#include "support/usage.h"

#include <set>

namespace weft::test {
namespace {

// A call whose request has been read.
struct Call {
    explicit Call(ByteView data = {}, const Options& options = {})
        : listener{domain_for(FI_EP_MSG, options)}, caller{domain_for(FI_EP_MSG, options)}
    {
        caller.connect(listener.name, data);
        request = listener.next_request();
    }

    Side answer() const { return Side{listener.domain, {.info = request.info.get()}}; }
    int reject(ByteView data = {}) const
    {
        return fi_reject(listener.pep(), request.info->handle, data.data(), data.size());
    }

    Listener listener;
    Side caller;
    Event request;
};

void complete(Side& caller, Side& acceptor, Where where = {})
{
    acceptor.accept();
    acceptor.expect(FI_CONNECTED, where);
    caller.expect(FI_CONNECTED, where);
    exchange(caller, acceptor, eager_sized, where);
}

// The one error event, and what follows from it.
Event check_call_fails(Side& caller, int error, const Op& posted, Where where = {})
{
    Event event = caller.expect_error(error, where);
    CHECK_NE(finishes(posted, where).err, 0);
    check_blank(posted.buffer, where);
    CHECK_EQ(caller.try_send(caller.outgoing(8)), -FI_ENOTCONN);
    caller.events.check_empty(where);
    return event;
}

Event call_in_vain(const SharedDomain& domain, const Name& address, int error, Where where = {})
{
    Side caller{domain};
    CHECK_EQ(fi_enable(caller.ep()), 0);
    const Op& posted = caller.receive(8);
    caller.connect(address);
    return check_call_fails(caller, error, posted, where);
}

Name peer_of(const Side& side)
{
    Name name(FI_NAME_MAX);
    std::size_t length = name.size();
    CHECK_EQ(fi_getpeer(side.ep(), name.data(), &length), 0);
    name.resize(length);
    return name;
}

ByteView bytes_at(const void* address, std::size_t length)
{
    return {static_cast<const std::uint8_t*>(address), length};
}

} // namespace

TEST_ON_EACH_LINK(a_request_and_its_acceptance_carry_their_data)
{
    for (const std::size_t size : {std::size_t{0}, std::size_t{1}, cm_data_max}) {
        const Note note{"size", size};
        Call call{pattern(size, 1)};
        check_same(call.request.data, pattern(size, 1));
        Side acceptor = call.answer();
        acceptor.accept(pattern(cm_data_max - size, 2));
        check_same(call.caller.expect(FI_CONNECTED).data, pattern(cm_data_max - size, 2));
        CHECK_EQ(acceptor.expect(FI_CONNECTED).data.size(), 0);
        exchange(call.caller, acceptor);
    }
}

TEST(too_much_connection_data_is_refused_and_uses_nothing_up)
{
    const Bytes excess = pattern(cm_data_max + 1, 1);
    const Listener listener;
    Side caller{listener.domain};
    for (fid* object : {&listener.pep()->fid, &caller.id()}) {
        std::size_t limit = 0;
        std::size_t length = sizeof limit;
        CHECK_EQ(fi_getopt(object, FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE, &limit, &length), 0);
        CHECK_EQ(limit, cm_data_max);
    }
    CHECK_EQ(fi_connect(caller.ep(), listener.name.data(), excess.data(), excess.size()),
             -FI_EINVAL);
    caller.connect(listener.name);
    const Info info = listener.next_request().info;
    CHECK_EQ(fi_reject(listener.pep(), info->handle, excess.data(), excess.size()), -FI_EINVAL);
    Side acceptor{listener.domain, {.info = info.get()}};
    CHECK_EQ(fi_accept(acceptor.ep(), excess.data(), excess.size()), -FI_EINVAL);
    complete(caller, acceptor);
}

TEST(a_short_event_buffer_gets_the_data_that_fits)
{
    const Listener listener;
    for (const std::size_t room : {0, 10}) {
        const Side caller{listener.domain};
        caller.connect(listener.name, pattern(100, 1));
        const Event request = listener.events.take(patience_ms, room).value_or(Event{});
        CHECK_EQ(request.kind, FI_CONNREQ);
        check_same(request.data, pattern(room, 1));
        CHECK_EQ(fi_reject(listener.pep(), request.info->handle, nullptr, 0), 0);
        listener.events.check_empty();
    }
}

TEST_ON_EACH_LINK(both_sides_know_both_addresses_in_every_format)
{
    for_each_format([](const Options& options) {
        Call call{{}, options};
        const fi_info& info = *call.request.info;
        CHECK_EQ(info.ep_attr->type, FI_EP_MSG);
        CHECK_EQ(info.addr_format, call.listener.domain->info->addr_format);
        CHECK_EQ(info.handle->fclass, FI_CLASS_CONNREQ);
        check_same(bytes_at(info.src_addr, info.src_addrlen), call.listener.name);

        Side acceptor = call.answer();
        Name name(FI_NAME_MAX);
        std::size_t length = name.size();
        for (const Side* side : {&call.caller, &acceptor})
            CHECK_EQ(fi_getpeer(side->ep(), name.data(), &length), -FI_ENOTCONN);

        complete(call.caller, acceptor);
        check_same(acceptor.name(), call.listener.name);
        check_same(peer_of(call.caller), call.listener.name);
        CHECK_EQ(port_of(peer_of(acceptor)), port_of(call.caller.name()));
        if (options.addr_format != FI_FORMAT_UNSPEC) // The secret in weft's own is never sent.
            check_same(peer_of(acceptor), call.caller.name());
        check_same(peer_of(acceptor), bytes_at(info.dest_addr, info.dest_addrlen));
        length = 1;
        CHECK_EQ(fi_getpeer(acceptor.ep(), name.data(), &length), -FI_ETOOSMALL);
        CHECK_EQ(length, info.dest_addrlen);
    });
}

TEST_ON_EACH_LINK(receives_may_be_posted_early_but_transmits_must_wait)
{
    Call call{{}, {.caps = one_sided_caps}};
    Side acceptor = call.answer();
    CHECK_EQ(acceptor.try_receive(acceptor.incoming(8)), -FI_EOPBADSTATE);
    CHECK_EQ(fi_enable(acceptor.ep()), 0);
    const Op& at_caller = call.caller.receive(eager_sized);
    const Op& at_acceptor = acceptor.receive(eager_sized, untagged);
    for (Side* side : {&call.caller, &acceptor}) {
        Op& op = side->outgoing(8);
        CHECK_EQ(side->try_send(op), -FI_ENOTCONN);
        CHECK_EQ(side->try_send(op, untagged), -FI_ENOTCONN);
        CHECK_EQ(fi_inject(side->ep(), op.data(), 8, 0), -FI_ENOTCONN);
        CHECK_EQ(fi_write(side->ep(), op.data(), 8, nullptr, 0, 0, 1, &op), -FI_ENOTCONN);
    }

    // Each may send as soon as it has its own event, whether or not the other has read its.
    acceptor.accept();
    acceptor.expect(FI_CONNECTED);
    check_delivered(acceptor.send(eager_sized), at_caller);
    call.caller.expect(FI_CONNECTED);
    check_delivered(call.caller.send(eager_sized, untagged), at_acceptor);
}

TEST(connecting_and_accepting_need_an_event_queue_and_the_domains_will_do)
{
    const Listener listener;
    std::optional<Events> events; // Outlives the domain that is bound to it.
    const SharedDomain keeper = domain_for(FI_EP_MSG);
    {
        const Side caller{listener.domain};
        const Side deaf{keeper, {.own_events = false}};
        CHECK_EQ(fi_connect(deaf.ep(), listener.name.data(), nullptr, 0), -FI_ENOEQ);
        caller.connect(listener.name);
        const Event request = listener.next_request();
        const Side acceptor{listener.domain, {.info = request.info.get(), .own_events = false}};
        CHECK_EQ(fi_accept(acceptor.ep(), nullptr, 0), -FI_ENOEQ);
    }

    const auto domain = std::const_pointer_cast<Domain>(keeper);
    events.emplace(*domain);
    CHECK_EQ(fi_domain_bind(domain->domain.get(), &events->eq()->fid, 0), 0);
    {
        Side caller{domain, {.own_events = false}};
        caller.connect(listener.name);
        const auto acceptor = listener.admit_next();
        events->expect(FI_CONNECTED, caller.id());
        exchange(caller, *acceptor);
        acceptor->close();
        events->expect(FI_SHUTDOWN, caller.id());
    }
    domain->domain.reset();
    events.reset();
}

TEST(connecting_and_accepting_work_once_and_only_on_the_right_side)
{
    Call call;
    Side acceptor = call.answer();
    const auto connect = [&](const Side& side) {
        return fi_connect(side.ep(), call.listener.name.data(), nullptr, 0);
    };
    const auto check_refused = [](int result) {
        const Note note{"result", result};
        CHECK(result == -FI_EOPBADSTATE || result == -FI_EISCONN);
    };
    check_refused(connect(call.caller));
    check_refused(connect(acceptor));
    check_refused(fi_accept(call.caller.ep(), nullptr, 0));
    check_refused(fi_accept(Side{call.listener.domain}.ep(), nullptr, 0));

    complete(call.caller, acceptor);
    check_refused(connect(call.caller));
    check_refused(fi_accept(acceptor.ep(), nullptr, 0));
    exchange(call.caller, acceptor);

    CHECK_EQ(fi_shutdown(call.caller.ep(), 0), 0);
    call.caller.expect(FI_SHUTDOWN);
    check_refused(connect(call.caller));
    call.listener.events.check_empty();
}

TEST(a_rejection_carries_its_data_and_uses_the_handle_up)
{
    for (const std::size_t size : {std::size_t{0}, std::size_t{7}, cm_data_max}) {
        const Note note{"size", size};
        Call call;
        const Op& posted = call.caller.receive(8);
        CHECK_EQ(call.reject(pattern(size, 3)), 0);
        const Event event = check_call_fails(call.caller, FI_ECONNREFUSED, posted);
        check_same(event.data, pattern(size, 3));
        CHECK_CONTAINS(event.text, "reject");

        fid_ep* ep = nullptr;
        CHECK_EQ(call.reject(), -FI_EINVAL);
        CHECK_EQ(
            fi_endpoint(call.listener.domain->domain.get(), call.request.info.get(), &ep, nullptr),
            -FI_EINVAL);
    }
}

TEST(an_error_event_lends_its_data_to_a_reader_that_has_no_buffer)
{
    const Call call;
    CHECK_EQ(call.reject(pattern(cm_data_max, 3)), 0);
    fid_eq* eq = call.caller.events.eq();
    fi_eq_err_entry entry{};
    wait_until([&] { return fi_eq_readerr(eq, &entry, 0) != -FI_EAGAIN; });
    CHECK_EQ(entry.err, FI_ECONNREFUSED);
    check_same(bytes_at(entry.err_data, entry.err_data_size), pattern(cm_data_max, 3));
}

TEST(closing_a_handle_or_the_endpoint_made_for_it_rejects)
{
    for (const bool has_endpoint : {false, true}) {
        const Note note{"has_endpoint", has_endpoint};
        Call call;
        const Op& posted = call.caller.receive(8);
        if (has_endpoint)
            call.answer().close();
        else
            CHECK_EQ(fi_close(call.request.info->handle), 0);
        CHECK_EQ(check_call_fails(call.caller, FI_ECONNREFUSED, posted).data.size(), 0);
        CHECK_EQ(call.reject(), -FI_EINVAL);
    }
}

TEST(a_used_handle_names_no_later_request)
{
    const Listener listener;
    std::set<const fid*> handles;
    for (int call = 0; call < 60; ++call) {
        const Side caller{listener.domain};
        caller.connect(listener.name);
        const Event request = listener.next_request();
        CHECK(handles.insert(request.info->handle).second);
        CHECK_EQ(fi_reject(listener.pep(), request.info->handle, nullptr, 0), 0);
    }
}

TEST(a_handle_makes_one_endpoint)
{
    Call call;
    Side acceptor = call.answer();
    fid_ep* second = nullptr;
    CHECK_EQ(fi_endpoint(acceptor.domain().domain.get(), call.request.info.get(), &second, nullptr),
             -FI_EINVAL);
    complete(call.caller, acceptor);
    CHECK_EQ(call.reject(), -FI_EINVAL);
    exchange(call.caller, acceptor);
}

TEST(a_call_is_refused_where_no_passive_endpoint_listens)
{
    const SharedDomain domain = domain_for(FI_EP_MSG);
    const ReservedPort closed;
    const Event event = call_in_vain(domain, address_at(*domain, closed.number()), FI_ECONNREFUSED);
    CHECK_EQ(event.data.size(), 0);
    CHECK_CONTAINS(event.text, closed.service());

    Pair pair;
    CHECK_EQ(call_in_vain(domain, pair.b.name(), FI_ECONNREFUSED).data.size(), 0);
    pair.check_round_trip();
}

TEST(a_call_that_nobody_answers_times_out)
{
    const Listener listener;
    const BareListener mute;
    const Setting timeout{"FI_WEFT_TIMEOUT", "200ms"};
    const SharedDomain domain = domain_for(FI_EP_MSG);
    for (const Name& address : {listener.name, address_at(*domain, mute.number())}) {
        const Stopwatch stopwatch;
        CHECK_EQ(call_in_vain(domain, address, FI_ETIMEDOUT).data.size(), 0);
        CHECK_GE(stopwatch.elapsed().count(), 0.2);
    }
}

TEST(shutdown_calls_off_a_connection_that_is_not_yet_made)
{
    Call call;
    const Op& posted = call.caller.receive(8);
    CHECK_EQ(fi_shutdown(call.caller.ep(), 0), 0);
    fails_with(FI_ECANCELED, posted);
    const Side acceptor = call.answer();
    acceptor.accept();
    acceptor.expect_error(FI_ECONNABORTED);
    call.caller.events.check_empty();
}

TEST(accepting_a_caller_that_has_gone_is_aborted)
{
    for (const bool is_killed : {false, true}) {
        const Note note{"is_killed", is_killed};
        Process child{[](const Channel& parent) {
            const Side caller{domain_for(FI_EP_MSG)};
            caller.connect(parent.read());
            parent.await();
        }};
        const Listener listener;
        child.write(listener.name);
        const Event request = listener.next_request();
        if (is_killed) {
            CHECK(child.kill());
        } else {
            child.signal();
            child.join();
        }
        Side acceptor{listener.domain, {.info = request.info.get()}};
        CHECK_EQ(fi_enable(acceptor.ep()), 0);
        const Op& posted = acceptor.receive(8);
        acceptor.accept();
        check_call_fails(acceptor, FI_ECONNABORTED, posted);
    }
}

TEST_ON_EACH_LINK(only_a_caller_with_the_listeners_key_is_heard)
{
    const auto keyed = [](const char* key) {
        return domain_for(FI_EP_MSG, {.addr_format = FI_SOCKADDR_IN, .node = "127.0.0.1"},
                          key != nullptr ? with_auth_key(key) : nullptr);
    };
    const Listener by_attribute{keyed("sesame")};
    const Listener unlocked{keyed(nullptr)};
    call_in_vain(keyed(nullptr), by_attribute.name, FI_EACCES);
    call_in_vain(keyed("sesame"), unlocked.name, FI_EACCES);
    unlocked.events.check_empty();

    const Setting key{"FI_WEFT_KEY", "sesame"};
    const Listener by_setting{keyed(nullptr)};
    for (const Listener* listener : {&by_attribute, &by_setting}) {
        const Event event = call_in_vain(keyed("sesame seed"), listener->name, FI_EACCES);
        CHECK_CONTAINS(event.text, "key");
        CHECK_EQ(event.text.find("sesame"), std::string::npos);
        listener->events.check_empty();
        for (const char* attribute : {"sesame", static_cast<const char*>(nullptr)}) {
            Side caller{keyed(attribute)};
            exchange(caller, *listener->admit(caller));
        }
    }
}

} // namespace weft::test
