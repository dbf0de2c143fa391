// Endpoints of one domain that share a completion queue, or only the progress thread.
#include "support/sleeper.h"
#include "support/usage.h"

#include <rdma/fi_tagged.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace weft::test {
namespace {

// ---- One queue

// A domain whose endpoints have the auth_key that it was last given.
struct KeyedDomain : Domain {
    void use_key(const char* key) const
    {
        std::free(info->ep_attr->auth_key);
        info->ep_attr->auth_key = reinterpret_cast<std::uint8_t*>(strdup(key));
        info->ep_attr->auth_key_size = std::strlen(key);
    }
};

void check_refused(Endpoint& sender, fi_addr_t to)
{
    CHECK_CONTAINS(stderr_of([&] { fails_with(FI_EHOSTUNREACH, sender.send(to, eager_sized)); }),
                   "does not admit");
}

// The pool that an endpoint sends through is mapped by all its local peers.
std::size_t pool_count()
{
    return open_descriptors("/memfd:weft-home").size();
}

bool is_emulated()
{
    return in_guest() || std::getenv("WEFT_TEST_EMULATED") != nullptr;
}

// Exits while a message for one endpoint has yet to be read, and its sibling has injects to
// deliver. Returns whether the receive's buffer was written.
bool exit_fills_a_siblings_receive()
{
    constexpr std::size_t size = 8;
    auto* buffer = static_cast<std::uint8_t*>(
        mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    CHECK_NE(buffer, MAP_FAILED);
    Process{[&](const Channel&) {
        const auto domain = std::make_shared<const Domain>();
        const Owned<fid_cq> cq = domain->open_cq();
        Endpoint a{domain, {.cq = cq.get()}};
        Endpoint b{domain, {.cq = cq.get()}};
        Endpoint c;
        introduce({&a, &b, &c});
        for (Endpoint* sender : {&a, &b})
            check_delivered(sender->send(C, size), c.receive(size));
        CHECK_EQ(fi_trecv(b.ep(), buffer, size, nullptr, C, 0, 0, nullptr), 0);
        const Bytes payload = pattern(inject_size, 1);
        for (int i = 0; i < 200; ++i) // More than a ring holds.
            fi_tinject(a.ep(), payload.data(), payload.size(), C, 0);
        CHECK_EQ(fi_tinject(c.ep(), payload.data(), size, B, 0), 0);
        std::exit(EXIT_SUCCESS);
    }}.join();
    const bool is_filled = std::any_of(buffer, buffer + size, std::identity{});
    munmap(buffer, size);
    return is_filled;
}

// ---- Automatic progress

enum class Waiting { spins_on_counter, spins_on_queue, in_counter_wait, in_sread, on_descriptor };

// Looks at the target's counter, writes to the target, and waits at the initiator alone.
Seconds time_a_write(Endpoint& initiator, const Endpoint& target, Place place, Waiting way)
{
    fid_cntr* counter = initiator.counter(FI_WRITE);
    fid_cq* cq = initiator.send_cq();
    const std::uint64_t goal = fi_cntr_read(counter) + 1;
    sleep_ms(6); // The progress thread takes over.

    const Stopwatch watch;
    fi_cntr_read(target.counter(FI_REMOTE_WRITE));
    while (way == Waiting::on_descriptor && try_wait(initiator.domain(), cq->fid) != 0)
        initiator.poll();
    const Op& op = write(initiator, place, 8, {.flags = FI_DELIVERY_COMPLETE});
    switch (way) {
    case Waiting::spins_on_counter:
        wait_until([&] { return fi_cntr_read(counter) == goal; });
        break;
    case Waiting::spins_on_queue:
        wait_until([&] { return initiator.take_entries(cq); });
        break;
    case Waiting::in_counter_wait:
        CHECK_EQ(fi_cntr_wait(counter, goal, patience_ms), 0);
        break;
    case Waiting::in_sread:
        CHECK(initiator.take_entries(cq, patience_ms));
        break;
    case Waiting::on_descriptor:
        CHECK(is_readable(wait_descriptor(cq->fid), patience_ms));
        break;
    }
    const Seconds time = watch.elapsed();
    while (!op.done())
        initiator.poll();
    succeeds(op);
    return time;
}

// The progress thread leaves an endpoint alone for 2 ms after the application has polled it. A busy
// host makes any number of writes slow, but none quick. So a few quick ones prove the point.
void check_writes_need_no_tick(fi_threading threading, Waiting way)
{
    const auto domain =
        std::make_shared<const Domain>(Options{.caps = one_sided_caps,
                                               .threading = threading,
                                               .wait_obj = FI_WAIT_FD,
                                               .counted = FI_WRITE | FI_REMOTE_WRITE,
                                               .progress = FI_PROGRESS_AUTO});
    const Owned<fid_av> av = domain->open_av();
    Endpoint initiator{domain, {.av = av.get()}};
    const Endpoint target{domain, {.av = av.get()}};
    const Window window{target, initiator.insert(target.name()), 8};
    succeeds(write(initiator, window.at(), 8, {.flags = FI_DELIVERY_COMPLETE}));
    detach_all();

    constexpr int enough = 5;
    int quick = 0;
    for (int round = 0; round < 400 && quick < enough; ++round)
        quick += time_a_write(initiator, target, window.at(), way) < Seconds{0.0018} ? 1 : 0;
    CHECK_EQ(quick, enough);
}

void check_writes_need_no_tick(std::initializer_list<Waiting> ways)
{
    if (is_emulated())
        not_applicable("an emulated write may take longer than the tick");
    for (const fi_threading threading : {FI_THREAD_DOMAIN, FI_THREAD_COMPLETION, FI_THREAD_SAFE}) {
        const Note threading_note{"threading", threading};
        for (const Waiting way : ways) {
            const Note note{"way", way};
            check_writes_need_no_tick(threading, way);
        }
    }
}

} // namespace

TEST_ON_EACH_LINK(endpoints_of_one_queue_count_only_their_own_operations)
{
    const auto domain = std::make_shared<const Domain>(Options{.counted = FI_SEND | FI_RECV});
    const Owned<fid_cq> cq = domain->open_cq();
    Endpoint a{domain, {.cq = cq.get()}};
    Endpoint b{domain, {.cq = cq.get()}};
    Endpoint c{domain, {.cq = cq.get()}};
    introduce({&a, &b, &c});
    const Op& never_matched = c.receive(8);
    std::uint64_t count = 0;
    const auto send_from_a_to_b = [&](std::size_t size) {
        const Op& receive = b.receive(size);
        const Op& send = a.send(B, size);
        CHECK_EQ(fi_cntr_wait(b.counter(FI_RECV), ++count, patience_ms), 0);
        CHECK_EQ(fi_cntr_wait(a.counter(FI_SEND), count, patience_ms), 0);
        check_delivered(send, receive);
        CHECK_EQ(fi_cntr_read(b.counter(FI_RECV)), count);
        CHECK_EQ(fi_cntr_read(a.counter(FI_SEND)), count);
        for (fid_cntr* other : {a.counter(FI_RECV), b.counter(FI_SEND), c.counter(FI_RECV)})
            CHECK_EQ(fi_cntr_read(other), 0);
    };
    for_each_protocol(send_from_a_to_b);
    check_pending(never_matched);
    c.close();
    for_each_protocol(send_from_a_to_b);
}

TEST_ON_EACH_LINK(endpoints_of_one_queue_with_different_keys_keep_out_each_others_peers)
{
    const auto domain = std::make_shared<const KeyedDomain>();
    const Owned<fid_cq> cq = domain->open_cq();
    const std::array keys{"red", "blue"};
    std::deque<Endpoint> siblings;
    const std::size_t pools_before = pool_count();
    for (std::size_t i = 0; i < 2 * keys.size(); ++i) {
        domain->use_key(keys[i % keys.size()]);
        siblings.emplace_back(domain, Sharing{.cq = cq.get()});
    }
    CHECK_EQ(pool_count() - pools_before, keys.size());

    for (std::size_t key = 0; key < keys.size(); ++key) {
        const auto peers_domain = std::make_shared<const KeyedDomain>();
        peers_domain->use_key(keys[key]);
        Endpoint peer{peers_domain};
        for (std::size_t i = 0; i < siblings.size(); ++i) {
            const Note note{"sibling", i};
            Endpoint& sibling = siblings[i];
            const fi_addr_t to_sibling = peer.insert(sibling.name());
            const fi_addr_t to_peer = sibling.insert(peer.name());
            if (i % keys.size() == key) {
                check_delivered(peer.send(to_sibling, eager_sized), sibling.receive(eager_sized));
                check_delivered(sibling.send(to_peer, eager_sized), peer.receive(eager_sized));
            } else {
                check_refused(peer, to_sibling);
                check_refused(sibling, to_peer);
            }
        }
    }
}

// The progress thread may fill it just before the exit, but not every time.
TEST(exit_touches_no_buffer_of_an_endpoint_while_it_flushes_a_sibling)
{
    if (sanitized() || is_emulated())
        not_applicable("exit is so slow here that the progress thread always fills it first");
    const Setting only{"FI_WEFT_LINKS", "shm"};
    check_wins_race(100, [] { return !exit_fills_a_siblings_receive(); });
}

TEST_ON_EACH_LINK(a_write_to_a_sibling_needs_no_tick_while_the_application_spins)
{
    check_writes_need_no_tick({Waiting::spins_on_counter, Waiting::spins_on_queue});
}

TEST_ON_EACH_LINK(a_write_to_a_sibling_needs_no_tick_while_the_application_sleeps)
{
    check_writes_need_no_tick(
        {Waiting::in_counter_wait, Waiting::in_sread, Waiting::on_descriptor});
}

} // namespace weft::test
