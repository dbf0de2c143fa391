// Counters, triggers and regions under the threading models. Meant for ThreadSanitizer.
#include "support/counting.h"
#include "threads.h"

namespace weft::test {

namespace {

constexpr std::array models{FI_THREAD_SAFE, FI_THREAD_DOMAIN, FI_THREAD_COMPLETION};

std::size_t rounds()
{
    return soaking() ? 2000 : 100;
}

// Polls an endpoint on a thread of its own, for as long as this lives.
class Polling {
public:
    explicit Polling(Polled& polled)
        : thread_{in_thread([this, &polled] {
              polled.attach();
              wait_until([this] { return is_over_.load(); }, {}, 10 * default_patience_seconds);
          })}
    {}
    ~Polling() { is_over_ = true; }

    void finish()
    {
        is_over_ = true;
        thread_.get();
    }

private:
    std::atomic<bool> is_over_{false};
    std::future<void> thread_;
};

} // namespace

TEST_PAIR(safe_threads_add_to_and_wait_on_a_counter_while_its_triggers_fire, .caps = one_sided_caps,
          .threading = FI_THREAD_SAFE)
{
    constexpr std::size_t adders = 3;
    Triggering triggering{a};
    fid_cntr* counter = triggering.open_counter();
    std::vector<Transfer> transfers;
    for (std::size_t i = 1; i <= adders * rounds(); ++i)
        transfers.push_back({triggering.send({counter, i}, B, 8), b.receive(8)});

    std::vector<std::future<void>> threads;
    threads.reserve(adders);
    for (std::size_t i = 0; i < adders; ++i) {
        threads.push_back(in_thread([&] {
            for (std::size_t round = 1; round <= rounds(); ++round) {
                CHECK_EQ(fi_cntr_add(counter, 1), 0);
                CHECK_EQ(fi_cntr_wait(counter, adders * round, patience_ms), 0);
            }
        }));
    }
    for (const Transfer& transfer : transfers)
        check_delivered(transfer.send, transfer.receive);
    for (std::future<void>& thread : threads)
        thread.get();
    check_counts(counter, adders * rounds());
}

TEST(an_error_that_another_thread_adds_ends_a_wait)
{
    const Domain domain{{.threading = FI_THREAD_SAFE}};
    const auto counter = domain.open_counter();
    auto waiter = in_thread([&] { CHECK_EQ(fi_cntr_wait(counter.get(), 1, -1), -FI_EAVAIL); });
    // One that is added before the wait begins has been seen.
    while (waiter.wait_for(std::chrono::milliseconds{1}) != std::future_status::ready)
        fi_cntr_adderr(counter.get(), 1);
    waiter.get();
}

// The thread that ran the work may still be tidying up by then.
TEST(counters_can_be_closed_as_soon_as_their_work_is_seen_to_have_run)
{
    const Domain domain{{.threading = FI_THREAD_SAFE}};
    const auto go = domain.open_counter();
    std::atomic<std::size_t> queued{0};
    const std::size_t count = 20 * rounds();
    auto firing = in_thread([&] {
        for (std::size_t round = 1; round <= count; ++round) {
            wait_until([&] { return queued >= round; });
            fi_cntr_add(go.get(), 1);
        }
    });
    std::vector<Owned<fid_cntr>> busy;
    for (std::size_t round = 1; round <= count; ++round) {
        fid_cntr* changed = domain.open_counter().release();
        fi_op_cntr change{changed, 1};
        fi_deferred_work work{{}, round, go.get(), nullptr, FI_OP_CNTR_ADD, {.cntr = &change}};
        CHECK_EQ(fi_control(&domain.domain->fid, FI_QUEUE_WORK, &work), 0);
        queued = round;
        wait_until([&] { return fi_cntr_read(changed) == 1; });
        if (fi_close(&changed->fid) != 0)
            busy.emplace_back(changed);
    }
    firing.get();
    CHECK_EQ(busy.size(), 0);
}

// Once a region has closed, its owner writes all over it: TSan reports any access after that.
TEST_ON_EACH_LINK(regions_come_and_go_under_a_peers_writes_and_reads)
{
    constexpr std::uint64_t key = 1;
    for (const fi_threading model : models) {
        const Note note{"model", model};
        Pair pair{{.caps = one_sided_caps, .threading = model}};
        Bytes memory(rendezvous_sized());
        const auto served = pair.b.domain().open_counter();
        pair.b.detach();
        // FI_THREAD_DOMAIN leaves the target's progress to the counter and the background thread.
        std::optional<Polling> polling;
        if (model != FI_THREAD_DOMAIN)
            polling.emplace(pair.b);

        std::atomic<bool> is_over{false};
        auto initiator = in_thread([&] {
            pair.a.attach();
            const std::array<std::size_t, 3> sizes{inject_sized, eager_sized, memory.size()};
            for (std::size_t i = 0; !is_over; ++i) {
                for (const Op* op : {&write(pair.a, {B, 0, key}, sizes[i % 3]),
                                     &read(pair.a, {B, 0, key}, sizes[i / 3 % 3])}) {
                    const int error = finishes(*op).err;
                    CHECK(error == 0 || error == FI_EKEYREJECTED || error == FI_ECANCELED);
                }
                pair.a.forget_done();
            }
        });
        auto owner = in_thread([&] {
            for (std::size_t round = 0; round < rounds() / 10; ++round) {
                fid_mr* opened = nullptr;
                CHECK_EQ(fi_mr_reg(pair.b.domain().domain.get(), memory.data(), memory.size(),
                                   remote_rights, 0, key, 0, &opened, nullptr),
                         0);
                Owned<fid_mr> region{opened};
                const std::uint64_t before = fi_cntr_read(served.get());
                CHECK_EQ(fi_mr_bind(opened, &served->fid, remote_rights), 0);
                CHECK_EQ(fi_cntr_wait(served.get(), before + 1 + round % 3, patience_ms), 0);
                region.reset();
                std::fill(memory.begin(), memory.end(), round);
            }
        });
        owner.wait();
        is_over = true;
        owner.get();
        initiator.get();
        if (polling)
            polling->finish();
    }
}

// TSan cannot see this one fail, because under it every call takes the mutex.
TEST_PAIR(completion_threads_split_an_endpoints_queue_from_its_counter,
          .threading = FI_THREAD_COMPLETION, .counted = FI_RECV)
{
    const std::size_t count = (sanitized() ? 5 : 100) * rounds();
    auto watcher = in_thread([&] {
        wait_until([&] { return fi_cntr_read(b.counter(FI_RECV)) > count; }, {},
                   10 * default_patience_seconds);
    });
    for (std::size_t i = 0; i < count; ++i) {
        const Transfer transfer = start(Arrival::expected, 3 * KiB, 3 * KiB);
        check_delivered(transfer.send, transfer.receive);
        a.forget_done();
        b.forget_done();
    }
    watcher.get();
    check_counts(b.counter(FI_RECV), count + 1);
}

// Under FI_THREAD_COMPLETION the thread that fires each send has no claim to the sender.
TEST_ON_EACH_LINK(one_endpoints_receives_trigger_the_sends_of_another_that_is_busy)
{
    for (const fi_threading model : {FI_THREAD_SAFE, FI_THREAD_COMPLETION}) {
        const Note note{"model", model};
        const auto domain = std::make_shared<const Domain>(
            Options{.caps = one_sided_caps, .threading = model, .counted = FI_RECV});
        Endpoint a;
        Endpoint b{domain};
        Endpoint c{domain};
        introduce({&a, &b, &c});
        Triggering triggering{c};
        std::vector<Transfer> relayed;
        std::vector<Transfer> own;
        for (std::size_t i = 1; i <= rounds(); ++i) {
            void* context = triggering.context(c.outgoing(0), {b.counter(FI_RECV), i});
            CHECK_EQ(triggering.try_send(b.receive(eager_sized), A, context), 0);
            relayed.push_back({a.outgoing(eager_sized), a.receive(eager_sized)});
            own.push_back({c.outgoing(8), a.receive(8, {.tag = 1})});
        }
        b.detach();
        triggering.detach();

        Polling polling{b};
        auto sender = in_thread([&] {
            triggering.attach();
            for (std::size_t i = 0; i < rounds(); ++i) {
                c.start_send(own[i].send, A, {.tag = 1});
                wait_until([&] { return relayed[i].receive.done(); });
            }
        });
        for (std::size_t i = 0; i < rounds(); ++i) {
            a.start_send(relayed[i].send, B);
            check_delivered(relayed[i].send, relayed[i].receive);
            check_received(own[i].receive, own[i].send);
        }
        sender.get();
        polling.finish();
    }
}

} // namespace weft::test
