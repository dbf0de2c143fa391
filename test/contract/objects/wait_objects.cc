// Wait descriptors, fi_trywait and fi_cq_signal, with no peer.
#include "support/sleeper.h"
#include "support/usage.h"

namespace weft::test {

namespace {

constexpr Options with_descriptors{.wait_obj = FI_WAIT_FD};

// fi_trywait may advise against sleeping for a moment, but not for ever.
void check_may_sleep(const Domain& domain, fid& object, Where where = {})
{
    wait_until(
        [&] { return try_wait(domain, object) == 0 && !is_readable(wait_descriptor(object)); },
        where);
}

// The event makes a quiet object's descriptor readable, and it stays unsafe to sleep.
void check_wakes(const Domain& domain, fid& object, const std::function<void()>& event,
                 Where where = {})
{
    const Note note{"the caller's line", where.line};
    check_may_sleep(domain, object, where);
    event();
    CHECK(is_readable(wait_descriptor(object)));
    CHECK_EQ(try_wait(domain, object), -FI_EAGAIN);
    CHECK_EQ(try_wait(domain, object), -FI_EAGAIN);
}

} // namespace

TEST(each_waitable_object_has_a_descriptor_that_goes_with_it)
{
    const Domain domain{with_descriptors};
    const std::size_t descriptors = open_descriptors().size();
    {
        const auto cq = domain.open_cq();
        const auto eq = domain.open_eq();
        const auto counter = domain.open_counter();
        for (fid* object : {&cq->fid, &eq->fid, &counter->fid}) {
            const Note note{"class", object->fclass};
            fi_wait_obj kind = FI_WAIT_NONE;
            CHECK_EQ(fi_control(object, FI_GETWAITOBJ, &kind), 0);
            CHECK_EQ(kind, FI_WAIT_FD);
            const int fd = wait_descriptor(*object);
            CHECK_EQ(wait_descriptor(*object), fd);
            CHECK_EQ(try_wait(domain, *object), 0);
            CHECK(!is_readable(fd));
            CHECK_EQ(fi_control(object, FI_GETWAIT, nullptr), -FI_EINVAL);
        }
    }
    CHECK_EQ(open_descriptors().size(), descriptors);
}

TEST(trywait_refuses_what_cannot_be_waited_on)
{
    const Endpoint endpoint;
    const Domain& domain = endpoint.domain();
    for (fid* object : {&domain.domain->fid, &endpoint.av()->fid, &endpoint.ep()->fid,
                        &endpoint.send_cq()->fid}) {
        const Note note{"class", object->fclass};
        CHECK_EQ(try_wait(domain, *object), -FI_EINVAL);
    }
    int fd = -1;
    CHECK_LT(fi_control(&endpoint.send_cq()->fid, FI_GETWAIT, &fd), 0);
}

TEST(trywait_heeds_every_object_in_its_list)
{
    const Domain domain{with_descriptors};
    const auto cq = domain.open_cq();
    const auto counter = domain.open_counter();
    std::array list{&cq->fid, &counter->fid};
    CHECK_EQ(fi_trywait(domain.fabric.get(), list.data(), list.size()), 0);
    CHECK_EQ(fi_cntr_add(counter.get(), 1), 0);
    CHECK_EQ(fi_trywait(domain.fabric.get(), list.data(), list.size()), -FI_EAGAIN);
}

TEST(a_queue_is_unsafe_to_sleep_on_while_it_holds_an_entry_or_an_error)
{
    Endpoint endpoint{with_descriptors};
    endpoint.detach();
    introduce({&endpoint});
    fid& cq = endpoint.send_cq()->fid;
    Op& receive = endpoint.receive(8);
    check_wakes(endpoint.domain(), cq, [&] { endpoint.inject(A, 8, {.seed = 1}); });
    endpoint.poll();
    check_received(receive, 8, 1);

    Op& cancelled = endpoint.receive(8);
    check_wakes(endpoint.domain(), cq, [&] { fi_cancel(&endpoint.ep()->fid, &cancelled); });
    endpoint.poll();
    fails_with(FI_ECANCELED, cancelled);
    check_may_sleep(endpoint.domain(), cq);
}

TEST(an_event_queue_is_unsafe_to_sleep_on_while_it_holds_an_event)
{
    const Domain domain{with_descriptors};
    const auto eq = domain.open_eq();
    fi_eq_entry entry{};
    std::uint32_t event = 0;
    check_wakes(domain, eq->fid,
                [&] { fi_eq_write(eq.get(), FI_NOTIFY, &entry, sizeof entry, 0); });
    CHECK_EQ(fi_eq_read(eq.get(), &event, &entry, sizeof entry, 0), sizeof entry);
    check_may_sleep(domain, eq->fid);
}

TEST(a_counter_is_unsafe_to_sleep_on_until_its_change_has_been_read)
{
    const Domain domain{with_descriptors};
    const auto counter = domain.open_counter();
    std::uint64_t value = 0;
    for (const auto change : {fi_cntr_add, fi_cntr_set, fi_cntr_adderr, fi_cntr_seterr}) {
        check_wakes(domain, counter->fid, [&] { CHECK_EQ(change(counter.get(), ++value), 0); });
        fi_cntr_read(counter.get());
        fi_cntr_readerr(counter.get());
    }
    check_may_sleep(domain, counter->fid);
}

TEST(a_signal_with_no_waiter_ends_the_next_wait_alone)
{
    for (const fi_wait_obj wait_obj : {FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD}) {
        const Note note{"wait_obj", wait_obj};
        const Endpoint endpoint{{.wait_obj = wait_obj}};
        fi_cq_tagged_entry entry{};
        CHECK_EQ(fi_cq_signal(endpoint.send_cq()), 0);
        CHECK_EQ(fi_cq_sread(endpoint.send_cq(), &entry, 1, nullptr, -1), -FI_EAGAIN);
        const Stopwatch stopwatch;
        CHECK_EQ(fi_cq_sread(endpoint.send_cq(), &entry, 1, nullptr, 20), -FI_EAGAIN);
        CHECK_GE(stopwatch.elapsed().count(), 0.020);
    }
}

} // namespace weft::test
