// Fabrics, domains, event queues, the counters page, and leaving a process.
#include "support/pair.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <thread>

namespace weft::test {

TEST(objects_carry_their_class_and_context)
{
    const Info info = find_info(hints_for({}).get());
    CHECK(info != nullptr);
    int context = 0;
    const auto own = [&]<class T>(T* object, std::size_t fclass) {
        Owned<T> owned{object};
        CHECK_EQ(object->fid.fclass, fclass);
        CHECK_EQ(object->fid.context, &context);
        return owned;
    };

    fid_fabric* fabric = nullptr;
    CHECK_EQ(fi_fabric(info->fabric_attr, &fabric, &context), 0);
    const auto owned_fabric = own(fabric, FI_CLASS_FABRIC);

    fid_domain* domain = nullptr;
    CHECK_EQ(fi_domain(fabric, info.get(), &domain, &context), 0);
    const auto owned_domain = own(domain, FI_CLASS_DOMAIN);

    fi_eq_attr eq_attr{};
    fid_eq* eq = nullptr;
    CHECK_EQ(fi_eq_open(fabric, &eq_attr, &eq, &context), 0);
    own(eq, FI_CLASS_EQ);

    fi_av_attr av_attr{};
    fid_av* av = nullptr;
    CHECK_EQ(fi_av_open(domain, &av_attr, &av, &context), 0);
    own(av, FI_CLASS_AV);

    fi_cq_attr cq_attr{};
    fid_cq* cq = nullptr;
    CHECK_EQ(fi_cq_open(domain, &cq_attr, &cq, &context), 0);
    own(cq, FI_CLASS_CQ);

    fid_ep* ep = nullptr;
    CHECK_EQ(fi_endpoint(domain, info.get(), &ep, &context), 0);
    own(ep, FI_CLASS_EP);
}

TEST(an_empty_event_queue_has_nothing_to_read)
{
    const Domain domain;
    const Owned<fid_eq> eq = domain.open_eq();
    std::uint32_t event = 0;
    fi_eq_entry entry{};
    fi_eq_err_entry error{};
    CHECK_EQ(fi_eq_read(eq.get(), &event, &entry, sizeof entry, 0), -FI_EAGAIN);
    CHECK_EQ(fi_eq_sread(eq.get(), &event, &entry, sizeof entry, 5, 0), -FI_EAGAIN);
    CHECK_EQ(fi_eq_readerr(eq.get(), &error, 0), -FI_EAGAIN);
}

TEST(written_events_are_peeked_and_read_in_order)
{
    const Domain domain;
    const Owned<fid_eq> eq = domain.open_eq();
    constexpr std::uint64_t count = 100;
    for (std::uint64_t i = 0; i < count; ++i) {
        const fi_eq_entry entry{&eq->fid, nullptr, i};
        CHECK_EQ(fi_eq_write(eq.get(), FI_NOTIFY, &entry, sizeof entry, 0), sizeof entry);
    }
    for (std::uint64_t i = 0; i < count; ++i) {
        std::uint32_t event = FI_SHUTDOWN;
        fi_eq_entry peeked{};
        fi_eq_entry taken{};
        CHECK_EQ(fi_eq_read(eq.get(), &event, &peeked, sizeof peeked, FI_PEEK), sizeof peeked);
        CHECK_EQ(fi_eq_sread(eq.get(), &event, &taken, sizeof taken, -1, 0), sizeof taken);
        CHECK_EQ(event, FI_NOTIFY);
        CHECK_EQ(peeked.data, i);
        CHECK_EQ(taken.data, i);
    }
}

TEST(the_counters_page_has_its_documented_header_and_goes_with_its_endpoint)
{
    Endpoint endpoint;
    const Endpoint other;
    const page::Header& page = endpoint.counters().page().header;
    CHECK_EQ(std::string_view(page.magic.data(), page.magic.size()), "weft");
    CHECK_EQ(page.version, 5);
    CHECK_EQ(page.link_count, 5);
    CHECK_EQ(page.counter_count, counter_names.size());
    CHECK_NE(page.endpoint_id, other.counters().page().header.endpoint_id);
    static_assert(offsetof(weft::page::Header, links) == 192 && sizeof(LinkCounters) == 32 * 8);

    endpoint.close();
    CHECK_EQ(page.version, 0);
    CHECK_EQ(other.counters().page().header.version, 5);
}

namespace {

std::vector<int> counters_files()
{
    return open_descriptors("/memfd:weft-counters");
}

std::size_t memory_in_counters_files()
{
    std::size_t bytes = 0;
    for (const int fd : counters_files()) {
        struct stat status {};
        CHECK_EQ(fstat(fd, &status), 0);
        bytes += 512 * status.st_blocks;
    }
    return bytes;
}

} // namespace

TEST(many_endpoints_share_a_few_counters_files_and_give_their_memory_back)
{
    const Domain domain;
    std::vector<Owned<fid_ep>> endpoints;
    endpoints.push_back(domain.open_endpoint());
    const std::size_t memory_of_one = memory_in_counters_files();
    CHECK_GT(memory_of_one, 0);
    while (endpoints.size() <= page::most_slots)
        endpoints.push_back(domain.open_endpoint());
    CHECK_EQ(counters_files().size(), 2);
    CHECK_LE(memory_in_counters_files(), endpoints.size() * memory_of_one);

    endpoints.resize(1);
    for (std::size_t round = 0; round < 2 * page::most_slots; ++round) {
        const Owned<fid_ep> passing = domain.open_endpoint();
        CHECK_EQ(counters_files().size(), 1);
    }
    CHECK_EQ(memory_in_counters_files(), memory_of_one);
    endpoints.clear();
    CHECK_EQ(counters_files().size(), 0);
}

TEST(a_counters_page_is_reused_only_after_its_reader_has_gone_and_then_starts_at_zero)
{
    const Endpoint first; // keeps the file open
    const std::size_t memory_of_one = memory_in_counters_files();
    {
        Pair pair;
        check_delivered(pair.a.send(B, 8), pair.b.receive(8));
        const std::uint64_t sent = pair.a.counters().total(Counter::messages_sent);
        CHECK_GT(sent, 0);
        pair.a.close();
        const Endpoint later;
        CHECK_EQ(pair.a.counters().total(Counter::messages_sent), sent);
    }
    const std::array<Endpoint, 3> successors;
    for (const Endpoint& successor : successors)
        CHECK_EQ(successor.counters().total(Counter::messages_sent), 0);
    CHECK_EQ(memory_in_counters_files(), 4 * memory_of_one);
}

TEST(under_ulimit_f_a_counters_file_has_as_many_pages_as_fit)
{
    const Domain domain;
    const rlimit limit{2 * page::slot_size, 2 * page::slot_size};
    CHECK_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
    const std::array endpoints{domain.open_endpoint(), domain.open_endpoint(),
                               domain.open_endpoint()};
    CHECK_EQ(counters_files().size(), 2);
}

TEST(a_forked_child_keeps_its_counters_in_a_file_of_its_own)
{
    const Domain domain;
    const Owned<fid_ep> parents = domain.open_endpoint();
    const std::size_t memory = memory_in_counters_files();
    Process child{[](const Channel& parent) {
                      CHECK_EQ(counters_files().size(), 0);
                      const Domain own;
                      const Owned<fid_ep> endpoint = own.open_endpoint();
                      CHECK_EQ(counters_files().size(), 1);
                      parent.signal();
                      parent.await();
                  },
                  Process::Ending::abrupt};
    child.await();
    CHECK_EQ(memory_in_counters_files(), memory);
    child.signal();
    child.join();
}

TEST(a_closing_endpoint_logs_the_links_that_it_used)
{
    restart_with("FI_LOG_LEVEL", "info");
    const Setting links{"FI_WEFT_LINKS", nullptr};
    const std::string log = stderr_of([] {
        Pair pair;
        check_delivered(pair.a.send(B, 1000), pair.b.receive(1000));
    });
    CHECK_CONTAINS(log, " link shm: peers=1 messages_sent=2 bytes_sent=1024 ");
    CHECK_EQ(log.find(" link tcp:"), std::string::npos);
}

TEST_ON_EACH_LINK(a_process_may_exit_with_endpoints_open_and_busy)
{
    for (int round = 0; round < 5; ++round) {
        Process child{[](const Channel& parent) {
            Endpoint endpoint;
            const Endpoint idle;
            const fi_addr_t peer = connect(endpoint, parent);
            endpoint.receive(8, {.tag = 1});
            endpoint.send(peer, 8 * MiB, {.tag = 2});
            for (int i = 0; i < 20; ++i)
                endpoint.inject(peer, 8);
            std::exit(EXIT_SUCCESS);
        }};
        Endpoint endpoint;
        connect(endpoint, child);
        endpoint.receive(8 * MiB, {.tag = 2});
        child.join();
    }
}

// libfabric closes the plugin at exit, under any thread that is still running in it.
TEST_ON_EACH_LINK(a_process_may_exit_while_another_thread_polls_and_sends)
{
    for (int round = 0; round < 10; ++round) {
        Process child{[&](const Channel& parent) {
            Endpoint endpoint;
            const fi_addr_t peer = connect(endpoint, parent);
            std::thread{[&] {
                for (;; fi_cq_read(endpoint.send_cq(), nullptr, 0)) {
                    if (round % 2 == 1)
                        fi_inject(endpoint.ep(), &round, sizeof round, peer);
                }
            }}.detach();
            sleep_ms(2);
            std::exit(EXIT_SUCCESS);
        }};
        Endpoint endpoint;
        connect(endpoint, child);
        child.join();
    }
}

// The signal nearly always lands inside a weft call, whose lock is then never released.
TEST_ON_EACH_LINK(a_signal_handler_may_exit_in_the_middle_of_a_call)
{
    for (const fi_threading threading : {FI_THREAD_DOMAIN, FI_THREAD_SAFE}) {
        for (int round = 0; round < 5; ++round) {
            Process child{[&](const Channel& parent) {
                Endpoint endpoint{{.threading = threading}};
                connect(endpoint, parent);
                // A second thread makes the lock a mutex.
                std::thread{[&] { fi_cq_read(endpoint.send_cq(), nullptr, 0); }}.join();
                signal(SIGALRM, [](int) { std::exit(EXIT_SUCCESS); });
                ualarm(10'000, 0);
                for (;;)
                    fi_cq_read(endpoint.send_cq(), nullptr, 0);
            }};
            Endpoint endpoint;
            connect(endpoint, child);
            child.join();
        }
    }
}

} // namespace weft::test
