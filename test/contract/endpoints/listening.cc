// Passive endpoints: their addresses, their backlog, their end, and callers that are not weft.
#include "fixture.h"

#include "support/sleeper.h"

#include <algorithm>

namespace weft::test {
namespace {

void check_admits(const Listener& listener, const Name& address, Where where = {})
{
    Side caller{domain_for(FI_EP_MSG, {.addr_format = listener.domain->options.addr_format})};
    caller.connect(address);
    const auto acceptor = listener.admit_next({}, where);
    caller.expect(FI_CONNECTED, where);
    exchange(caller, *acceptor, eager_sized, where);
}

void await_unread_event(const Events& events)
{
    wait_until([&] { return is_readable(wait_descriptor(events.eq()->fid)); });
}

Listener listener_with_backlog(int backlog)
{
    return Listener{domain_for(FI_EP_MSG),
                    [&](fid& passive) { CHECK_EQ(fi_control(&passive, FI_BACKLOG, &backlog), 0); }};
}

// What a caller says first, recorded by a socket that never answers.
Bytes opening_words(const Listener& listener)
{
    const BareListener recorder;
    const Setting tcp{"FI_WEFT_LINKS", "tcp"};
    const Side caller{listener.domain};
    caller.connect(with_port(listener.name, recorder.number()), pattern(40, 1));
    const BareSocket socket{recorder};
    Bytes words;
    wait_until([&] { return !(words = socket.take().value_or(Bytes{})).empty(); });
    return words;
}

} // namespace

TEST(a_passive_endpoint_has_its_address_before_it_listens_and_needs_an_event_queue)
{
    for_each_format([](const Options& options) {
        const SharedDomain domain = domain_for(FI_EP_MSG, options);
        CHECK_EQ(fi_listen(open_passive(*domain).get()), -FI_ENOEQ);
        Name early;
        const Listener listener{domain, [&](fid& passive) { early = address_of(passive); }};
        CHECK_NE(port_of(early), 0);
        check_same(listener.name, early);
        CHECK_EQ(fi_close(&listener.events.eq()->fid), -FI_EBUSY);
        check_admits(listener, early);
    });
}

TEST(a_listener_that_was_given_its_port_is_reached_by_host_and_service)
{
    enter_private_host();
    for_each_format([](Options options) {
        options.service = "7000";
        Listener listener{domain_for(FI_EP_MSG, options)};
        CHECK_EQ(port_of(listener.name), 7000);
        check_admits(listener, address_at(*listener.domain, 7000));

        fid_pep* rival = nullptr;
        const Domain& domain = *listener.domain;
        stderr_of([&] {
            CHECK_EQ(fi_passive_ep(domain.fabric.get(), domain.info.get(), &rival, nullptr),
                     -FI_EADDRINUSE);
        });
    });
}

TEST(setname_moves_a_passive_endpoint_until_it_listens)
{
    enter_private_host();
    for_each_format([](const Options& options) {
        const SharedDomain domain = domain_for(FI_EP_MSG, options);
        Name chosen = address_at(*domain, 7000);
        const Listener listener{domain, [&](fid& passive) {
                                    CHECK_EQ(fi_setname(&passive, chosen.data(), 3), -FI_EINVAL);
                                    CHECK_EQ(fi_setname(&passive, chosen.data(), chosen.size()), 0);
                                }};
        CHECK_EQ(port_of(listener.name), 7000);
        Name later = address_at(*domain, 7001);
        CHECK_EQ(fi_setname(&listener.pep()->fid, later.data(), later.size()), -FI_EOPBADSTATE);
        check_admits(listener, chosen);
    });
}

TEST(a_listener_that_chose_its_port_hears_only_callers_that_have_its_name)
{
    const Listener listener;
    const Side guesser{listener.domain};
    guesser.connect(address_at(*listener.domain, port_of(listener.name)));
    guesser.expect_error(FI_ECONNREFUSED);
    listener.events.check_empty();
    check_admits(listener, listener.name);
}

TEST(an_endpoint_takes_over_the_address_of_a_passive_one)
{
    for_each_format([](const Options& options) {
        const Listener listener{domain_for(FI_EP_MSG, options)};
        Owned<fid_pep> passive = open_passive(*listener.domain);
        const Name reserved = address_of(passive->fid);
        const Info info{fi_dupinfo(listener.domain->info.get())};
        info->handle = &passive->fid;
        Side caller{listener.domain, {.info = info.get()}};
        passive.reset();
        check_same(caller.name(), reserved);
        exchange(caller, *listener.admit(caller));
        check_same(caller.name(), reserved);
    });
}

TEST_ON_EACH_LINK(closing_a_listener_ends_its_unread_requests_and_nothing_else)
{
    enter_private_host_with_link();
    const SharedDomain domain = domain_for(FI_EP_MSG, {.addr_format = FI_SOCKADDR_IN,
                                                       .node = "127.0.0.1",
                                                       .service = "7000",
                                                       .wait_obj = FI_WAIT_FD});
    const SharedDomain callers = domain_for(FI_EP_MSG, {.addr_format = FI_SOCKADDR_IN});
    Listener listener{domain};
    Side early{callers};
    const auto accepted = listener.admit(early);
    Side heard{callers};
    heard.connect(listener.name);
    const Event request = listener.next_request();
    const Side unheard{callers};
    CHECK_EQ(try_wait(*domain, listener.events.eq()->fid), 0);
    unheard.connect(listener.name);
    await_unread_event(listener.events);

    listener.close();
    const Listener successor{domain};
    listener.events.check_empty();
    unheard.expect_error(FI_ECONNREFUSED);

    Side late{domain, {.info = request.info.get()}};
    late.accept();
    late.expect(FI_CONNECTED);
    heard.expect(FI_CONNECTED);
    exchange(heard, late);
    exchange(early, *accepted);
    check_admits(successor, listener.name);
}

TEST(closing_an_endpoint_removes_its_unread_events)
{
    const Listener listener;
    Side caller{domain_for(FI_EP_MSG, {.wait_obj = FI_WAIT_FD})};
    CHECK_EQ(try_wait(caller.domain(), caller.events.eq()->fid), 0);
    caller.connect(listener.name);
    const auto acceptor = listener.admit_next();
    await_unread_event(caller.events);
    caller.close();
    caller.events.check_empty();
    acceptor->expect(FI_SHUTDOWN);
}

TEST(callers_beyond_the_backlog_wait_until_a_request_is_answered)
{
    constexpr std::size_t backlog = 2;
    constexpr std::uint8_t count = 5;
    const Listener listener = listener_with_backlog(backlog);
    std::deque<Side> callers;
    for (std::uint8_t number = 0; number < count; ++number)
        callers.emplace_back(listener.domain).connect(listener.name, std::array{number});

    std::deque<Event> requests;
    requests.push_back(listener.next_request());
    for (std::size_t answered = 0; answered < count; ++answered) {
        if (answered + backlog <= count)
            requests.push_back(listener.next_request());
        listener.events.check_empty();
        const Event& request = requests[answered];
        Side& caller = callers.at(request.data.at(0));
        if (answered % 2 == 0) {
            CHECK_EQ(fi_reject(listener.pep(), request.info->handle, nullptr, 0), 0);
            caller.expect_error(FI_ECONNREFUSED);
            continue;
        }
        Side acceptor{listener.domain, {.info = request.info.get()}};
        acceptor.accept();
        acceptor.expect(FI_CONNECTED);
        caller.expect(FI_CONNECTED);
        exchange(caller, acceptor);
    }
}

TEST(a_caller_beyond_the_backlog_gives_up_at_its_timeout)
{
    const Listener listener = listener_with_backlog(1);
    const Side first{listener.domain};
    first.connect(listener.name);
    const Event request = listener.next_request();

    const Setting timeout{"FI_WEFT_TIMEOUT", "200ms"};
    const Side second{domain_for(FI_EP_MSG)};
    second.connect(listener.name);
    second.expect_error(FI_ETIMEDOUT);
    CHECK_EQ(fi_reject(listener.pep(), request.info->handle, nullptr, 0), 0);
    listener.events.check_empty();
}

TEST(junk_at_a_listener_makes_no_event_and_keeps_nobody_out)
{
    const Listener listener;
    const std::uint16_t port = port_of(listener.name);
    const Bytes words = opening_words(listener);
    check_admits(listener, listener.name);
    const std::size_t descriptors = open_descriptors("socket:").size();

    Random random{soak_seed() + 1};
    for (int round = 0; round < (soaking() ? 5000 : 200); ++round) {
        const Note note{"round", round};
        Bytes junk = words;
        if (round % 4 == 0)
            junk = pattern(random.below(2000), round);
        else if (round % 4 == 1)
            junk.resize(random.below(junk.size()));
        else if (round % 4 == 2)
            junk[random.below(junk.size())] ^= 1U << random.below(8);
        else
            std::ranges::copy(pattern(600, round), std::back_inserter(junk)); // A false proof.
        const BareSocket socket{port};
        socket.send(junk);
        socket.stop_sending();
        socket.await_hangup();
    }
    {
        std::deque<BareSocket> silent;
        for (int i = 0; i < 40; ++i)
            silent.emplace_back(port).send(ByteView{words}.first(i % 2 * words.size()));
        listener.events.check_empty();
        check_admits(listener, listener.name);
    }
    wait_until([&] { return open_descriptors("socket:").size() <= descriptors; });
    listener.events.check_empty();
}

TEST(a_caller_that_proves_nothing_is_dropped)
{
    const Setting timeout{"FI_WEFT_TIMEOUT", "100ms"};
    const Listener listener;
    BareSocket{port_of(listener.name)}.await_hangup();
    listener.events.check_empty();
}

TEST(a_reliable_datagram_endpoint_cannot_reach_a_listener)
{
    const Listener listener;
    Endpoint sender;
    stderr_of([&] { fails_with(FI_EHOSTUNREACH, sender.send(sender.insert(listener.name), 8)); });
    listener.events.check_empty();
    check_admits(listener, listener.name);
}

} // namespace weft::test
