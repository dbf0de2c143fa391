// fork beside threads that are inside weft.
#include "support/pair.h"
#include "threads.h"

#include <stop_token>

namespace weft::test {

// The child inherits every lock as it was, held perhaps, and none of the threads that hold them.
TEST_PAIR(a_fork_while_other_threads_transfer_and_open_endpoints_harms_neither_side,
          .threading = FI_THREAD_SAFE, .wait_obj = FI_WAIT_UNSPEC)
{
    detach_all();
    std::stop_source stop;
    auto transfers = in_thread([&] {
        a.attach();
        b.attach();
        while (!stop.stop_requested()) {
            for_each_protocol(
                [&](std::size_t size) { check_delivered(a.send(B, size), b.receive(size)); });
            a.forget_done();
            b.forget_done();
        }
    });
    // Not as an Endpoint, whose opening holds a lock of the tests' own.
    auto openings = in_thread([&] {
        while (!stop.stop_requested()) {
            const Domain domain;
            const auto av = domain.open_av();
            const auto cq = domain.open_cq();
            const auto ep = domain.open_endpoint();
            CHECK_EQ(fi_ep_bind(ep.get(), &av->fid, 0), 0);
            CHECK_EQ(fi_ep_bind(ep.get(), &cq->fid, FI_TRANSMIT | FI_RECV), 0);
            CHECK_EQ(fi_enable(ep.get()), 0);
        }
    });

    const auto in_child = [&](const Channel&) {
        CHECK_EQ(fi_cq_read(a.send_cq(), nullptr, 0), -FI_EOPBADSTATE);
        CHECK_EQ(fi_inject(a.ep(), nullptr, 0, B), -FI_EOPBADSTATE);
        if (sanitized()) // Their runtimes allow such a child neither threads nor malloc.
            return;
        CHECK_EQ(open_descriptors("/memfd:weft").size(), 0);
        CHECK_EQ(fi_close(&a.ep()->fid), 0);
        const Pair fresh;
    };
    auto forks = in_thread([&] {
        for (int round = 0; round < (soaking() ? 500 : 20); ++round)
            Process{in_child, Process::Ending::abrupt}.join();
    });
    forks.wait();
    stop.request_stop();
    forks.get();
    transfers.get();
    openings.get();
}

} // namespace weft::test
