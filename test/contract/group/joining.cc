// How ranks find each other, and what happens when they do not.
#include "ranks.h"

#include <sched.h>
#include <sys/resource.h>

#include <map>
#include <mutex>
#include <thread>

namespace weft::test {

namespace {

void join_and_sum(const std::string& tracker, int rank, int size)
{
    Group group = Group::join(tracker, rank, size);
    CHECK_EQ(group.rank(), rank);
    CHECK_EQ(group.size(), size);
    check_carries_on(group);
}

std::uint16_t port_of(const std::string& tracker)
{
    return static_cast<std::uint16_t>(std::stoi(tracker.substr(tracker.rfind(':') + 1)));
}

// Returns once the tracker listens, by calling it as a rank that it refuses.
void await_tracker(const std::string& tracker, int size)
{
    Process{[&](const Channel&) {
        throws(Cause::mismatch, {"rank 0 has the size"},
               [&] { Group::join(tracker, 1, size + 1); });
    }}.join();
}

} // namespace

TEST(a_process_with_no_launcher_is_a_group_of_one)
{
    Group group = Group::join();
    CHECK_EQ(group.size(), 1);
    check_carries_on(group);
    CHECK(group.alltoall(std::vector<std::string>{"self"}) == std::vector<std::string>{"self"});
    Future<> sent = group.start_send(counting<int>(100'000), 0);
    CHECK(group.receive<std::vector<int>>(0) == counting<int>(100'000));
    sent.get();
    CHECK_EQ(group.survivors().size(), 1);
}

TEST(ranks_find_the_tracker_by_variables_as_people_type_them)
{
    const Setting host{"MASTER_ADDR", " LocalHost "};
    const Setting port{"MASTER_PORT", (free_port() + "\n").c_str()};
    const Setting size{"WORLD_SIZE", " 3"};
    Job{3,
        [](Rank& rank) {
            const Setting own{"RANK", std::to_string(rank.index).c_str()};
            Group group = Group::join();
            CHECK_EQ(group.rank(), rank.index);
            check_carries_on(group);
        }}
        .join();
}

TEST(the_tracker_works_where_only_shared_memory_is_allowed)
{
    const Setting links{"FI_WEFT_LINKS", "shm"};
    on_ranks(3, check_carries_on);
}

TEST(a_wrong_variable_or_address_is_named)
{
    const auto refuses = [](Cause cause, const char* name, const char* value, const char* word) {
        const Setting host{"MASTER_ADDR", "127.0.0.1"};
        const Setting port{"MASTER_PORT", "1"};
        const Setting size{"WORLD_SIZE", "2"};
        const Setting rank{"RANK", "1"};
        const Setting wrong{name, value};
        throws(cause, {word}, [] { Group::join(); });
    };
    refuses(Cause::invalid, "RANK", "one", "RANK is 'one'");
    refuses(Cause::invalid, "RANK", "-1", "RANK is '-1'");
    refuses(Cause::invalid, "RANK", "2", "a group of 2 has no rank 2");
    refuses(Cause::invalid, "RANK", "\x1b[2J", "'\\x1b[2J'");
    refuses(Cause::invalid, "WORLD_SIZE", "", "WORLD_SIZE is not set");
    refuses(Cause::too_large, "WORLD_SIZE", "4194305", "at most 4194304 ranks");
    refuses(Cause::invalid, "MASTER_ADDR", " ", "MASTER_ADDR is not set");
    refuses(Cause::invalid, "MASTER_PORT", "65536", "MASTER_PORT is '65536'");
    refuses(Cause::system, "FI_WEFT_LINKS", "pigeon", "FI_WEFT_ setting");
    for (const char* address : {"", "host", ":1", "::1:5"})
        throws(Cause::invalid, {"like host:29500"}, [&] { Group::join(address, 1, 2); });
    throws(Cause::invalid, {"timeout"}, [] { Group::alone({.timeout = 0s}); });

    const Setting other_launcher{"PMI_SIZE", "4"};
    throws(Cause::unsupported, {"PMI_SIZE is 4", "--mpi=pmix"}, [] { Group::join(); });
}

GROUP_TEST(workers_that_start_before_the_tracker_or_long_after_it_join_in_silence)
{
    const std::string tracker = free_tracker_address();
    Job{3,
        [&](Rank& rank) {
            std::this_thread::sleep_for(std::array{100ms, 0ms, 250ms}[rank.index]);
            CHECK_EQ(stderr_of([&] { join_and_sum(tracker, static_cast<int>(rank.index), 3); }),
                     "");
        }}
        .join();
}

TEST(a_timeout_names_the_missing_ranks_to_all_whose_ever_it_is)
{
    for (const std::size_t impatient : {0, 1}) {
        const std::string tracker = free_tracker_address();
        Job{2,
            [&](Rank& rank) {
                if (rank.index == 1)
                    throws(Cause::mismatch, {}, [&] { Group::join(tracker, 1, 2); });
                const Error error = throws(Cause::timeout, {"for ranks 1 and 3 to 6 of 7"}, [&] {
                    Group::join(tracker, 2 * static_cast<int>(rank.index), 7,
                                {.timeout = rank.index == impatient ? 1s : 1h});
                });
                CHECK(blames(error, {1, 3, 4, 5, 6}));
            }}
            .join();
    }
}

TEST(a_worker_that_comes_after_the_group_has_formed_times_out)
{
    const std::string tracker = free_tracker_address();
    Job{3,
        [&](Rank& rank) {
            std::optional<Group> group;
            if (rank.index < 2)
                group = Group::join(tracker, static_cast<int>(rank.index), 2);
            rank.barrier();
            if (!group)
                throws(Cause::timeout, {"rank 1 has not reached", tracker, "Connection refused"},
                       [&] { Group::join(tracker, 1, 2, {.timeout = 100ms}); });
            rank.barrier();
            if (group)
                check_carries_on(*group);
        }}
        .join();
}

TEST(a_wrong_size_or_a_taken_rank_is_refused_and_the_right_ones_still_join)
{
    const std::string tracker = free_tracker_address();
    Process first{[&](const Channel&) { join_and_sum(tracker, 0, 3); }};
    Process{[&](const Channel&) {
        throws(Cause::mismatch, {"as rank 1 of 4", "rank 0 has the size 3"},
               [&] { Group::join(tracker, 1, 4); });
        throws(Cause::system, {"cannot listen at " + tracker, "in use"},
               [&] { Group::join(tracker, 0, 3); });
    }}.join();

    // Whichever twin is refused becomes rank 2.
    Job{2,
        [&](Rank&) {
            try {
                join_and_sum(tracker, 1, 3);
            } catch (const Error& error) {
                CHECK_EQ(error.cause(), Cause::duplicate);
                CHECK_CONTAINS(error.what(), "rank 1, which another has taken");
                join_and_sum(tracker, 2, 3);
            }
        }}
        .join();
    first.join();
}

GROUP_TEST(a_worker_that_dies_while_it_waits_can_be_restarted)
{
    const std::string tracker = free_tracker_address();
    Process first{[&](const Channel&) { join_and_sum(tracker, 0, 3); }};
    // One twin is refused only once the other has been registered.
    Job twins{2, [&](Rank&) { throws(Cause::duplicate, {}, [&] { Group::join(tracker, 1, 3); }); }};
    wait_until([&] { return twins[0].has_ended() || twins[1].has_ended(); });
    CHECK(twins[twins[0].has_ended() ? 1 : 0].kill());
    Job{2, [&](Rank& rank) { join_and_sum(tracker, static_cast<int>(rank.index) + 1, 3); }}.join();
    first.join();
}

TEST(junk_at_the_trackers_port_keeps_nobody_from_joining)
{
    const std::string tracker = free_tracker_address();
    Process first{[&](const Channel&) { join_and_sum(tracker, 0, 2); }};
    await_tracker(tracker, 2);

    const BareSocket silent{port_of(tracker)};
    const std::string request = "GET / HTTP/1.1\r\n\r\n";
    for (const Bytes& junk : {Bytes(request.begin(), request.end()), Bytes(100'000, 0xff)})
        BareSocket{port_of(tracker)}.send(junk);
    Process second{[&](const Channel&) {
        // A weft endpoint gets further: these have the tag of a call.
        Endpoint stranger;
        fi_addr_t address = FI_ADDR_NOTAVAIL;
        CHECK_EQ(fi_av_insertsvc(stranger.av(), "127.0.0.1",
                                 std::to_string(port_of(tracker)).c_str(), &address, 0, nullptr),
                 1);
        for (const std::size_t size : {0, 143, 144, 145, 1'000'000})
            succeeds(stranger.send(address, size, {.tag = 0x77656674}));
        join_and_sum(tracker, 1, 2);
    }};
    second.join();
    first.join();
}

TEST(a_worker_without_the_key_or_at_a_port_of_something_else_is_told_so)
{
    const std::string tracker = free_tracker_address();
    const Setting key{"FI_WEFT_KEY", "right"};
    Process first{[&](const Channel&) { join_and_sum(tracker, 0, 2); }};
    await_tracker(tracker, 2);
    Process{[&](const Channel&) {
        {
            const Setting wrong{"FI_WEFT_KEY", "wrong"};
            throws(Cause::timeout, {"key"}, [&] { Group::join(tracker, 1, 2, {.timeout = 50ms}); });
        }
        join_and_sum(tracker, 1, 2);
    }}.join();
    first.join();

    const BareListener mute;
    throws(Cause::timeout, {"nothing answers"}, [&] {
        Group::join(std::string{"127.0.0.1:"} + mute.service(), 1, 2, {.timeout = 50ms});
    });
}

TEST(with_no_key_a_tracker_beyond_loopback_is_refused_at_once_at_every_rank)
{
    enter_private_host();
    add_address("lo", "192.0.2.1/32");
    const Setting blank{"FI_WEFT_KEY", " "};
    const Setting closed{"WEFT_TRACKER_OPEN", " Off "};
    for (const char* tracker : {"192.0.2.1:29500", "0.0.0.0:29500", "[::]:29500"}) {
        for (const int rank : {0, 1})
            throws(Cause::invalid, {tracker, "FI_WEFT_KEY", "openssl rand", "WEFT_TRACKER_OPEN=1"},
                   [&] { Group::join(tracker, rank, 2, {.timeout = 1s}); });
    }
    const Setting wrong{"WEFT_TRACKER_OPEN", "ajar"};
    throws(Cause::invalid, {"WEFT_TRACKER_OPEN is 'ajar'"},
           [] { Group::join("192.0.2.1:29500", 0, 2); });
}

TEST(a_key_or_the_users_word_opens_the_tracker_to_other_hosts)
{
    enter_private_host();
    const OtherHost other;
    other.lay_wire();
    const Setting interface {
        "FI_WEFT_IFACE", nullptr
    };
    int port = 29500;
    for (const char* name : {"FI_WEFT_KEY", "WEFT_TRACKER_OPEN"}) {
        const Setting setting{name, "Yes"};
        const std::string tracker = "192.0.2.1:" + std::to_string(++port);
        Job{2,
            [&](Rank& rank) {
                if (rank.index == 1)
                    other.enter();
                join_and_sum(tracker, static_cast<int>(rank.index), 2);
            }}
            .join();
    }
}

TEST(with_no_key_a_name_that_only_resolves_to_loopback_keeps_the_tracker_there)
{
    enter_private_host();
    const Setting interface {
        "FI_WEFT_IFACE", nullptr
    };
    if (unshare(CLONE_NEWNS) != 0)
        skip("mounts cannot be made private here");
    configure("mount --make-rprivate / && hosts=$(mktemp) && echo 127.0.1.1 node >$hosts && "
              "mount --bind $hosts /etc/hosts && rm $hosts");

    Process first{[&](const Channel&) { join_and_sum("node:29500", 0, 2); }};
    await_tracker("node:29500", 2);
    CHECK_CONTAINS(configure("ss -ltn sport = 29500"), "127.0.1.1:29500");
    Process{[&](const Channel&) { join_and_sum("node:29500", 1, 2); }}.join();
    first.join();
    throws(Cause::timeout, {"rank 1 of 2", "only on loopback", "FI_WEFT_KEY"},
           [] { Group::join("node:29501", 0, 2, {.timeout = 50ms}); });
}

// Another user cannot come by shared memory, and so looks like a rank that is set to use TCP.
TEST(with_no_key_a_tracker_on_loopback_and_its_callers_trust_only_their_own_user)
{
    const std::string tracker = free_tracker_address();
    Process first{[&](const Channel&) { join_and_sum(tracker, 0, 2); }};
    await_tracker(tracker, 2);
    Process{[&](const Channel&) {
        {
            const Setting links{"FI_WEFT_LINKS", "tcp"};
            throws(Cause::invalid, {"as rank 1", "another user's", "FI_WEFT_KEY"},
                   [&] { Group::join(tracker, 1, 2); });
        }
        join_and_sum(tracker, 1, 2);
    }}.join();
    first.join();

    const std::string foreign = free_tracker_address();
    const Process squatter{[&](const Channel&) {
        const Setting links{"FI_WEFT_LINKS", "tcp"};
        Group::join(foreign, 0, 2);
    }};
    throws(Cause::invalid, {foreign, "another user's", "FI_WEFT_KEY"},
           [&] { Group::join(foreign, 1, 2); });
}

TEST(with_no_key_a_tracker_that_is_denied_shared_memory_does_not_start)
{
    const rlimit low{512 * KiB, 512 * KiB};
    const std::string tracker = free_tracker_address();
    stderr_of([&] {
        CHECK_EQ(setrlimit(RLIMIT_FSIZE, &low), 0);
        throws(Cause::invalid, {"no shared memory", "FI_WEFT_KEY"},
               [&] { Group::join(tracker, 0, 2, {.timeout = 1s}); });
    });
}

GROUP_TEST(a_program_lends_its_own_allgather)
{
    const Board board;
    Job{3,
        [&](Rank& rank) {
            Group group = Group::join(static_cast<int>(rank.index), 3, board.for_rank(rank));
            check_carries_on(group);
        }}
        .join();
}

TEST(a_wrong_rank_or_a_broken_endpoint_fails_every_rank_of_an_allgather)
{
    const Board board;
    Job{3,
        [&](Rank& rank) {
            const int own = static_cast<int>(rank.index);
            throws(Cause::mismatch, {"rank 2 of 3 has joined as rank 1 of 3"},
                   [&] { Group::join(std::min(own, 1), 3, board.for_rank(rank)); });
            rank.barrier();
            const Setting links{"FI_WEFT_LINKS", own == 1 ? "pigeon" : "shm"};
            throws(Cause::system, {own == 1 ? "no weft endpoint" : "rank 1 could not open"},
                   [&] { Group::join(own, 3, board.for_rank(rank)); });
        }}
        .join();
    throws(Cause::mismatch, {"has not delivered"}, [] { Group::join(0, 2, [](auto, auto) {}); });
}

GROUP_TEST(a_subgroup_is_ordered_by_key_and_outlives_its_parent)
{
    on_ranks(5, [](Group& group) {
        const int rank = group.rank();
        Group part = group.split(rank % 2, -rank);
        check_carries_on(group);
        group = std::move(part);
        CHECK(group.allgather(rank) == (rank % 2 ? std::vector{3, 1} : std::vector{4, 2, 0}));
    });
}

GROUP_TEST(ranks_print_through_rank_0_while_it_is_busy_and_by_themselves_once_it_has_left)
{
    const std::string tracker = free_tracker_address();
    Job{3,
        [&](Rank& rank) {
            const int own = static_cast<int>(rank.index);
            std::mutex lock;
            std::map<int, std::string> heard;
            const auto keep = [&](int from, std::string_view text) {
                const std::lock_guard guard{lock};
                heard[from] += text;
            };
            std::optional group = Group::join(tracker, own, 3, {.print = keep});
            group->print("hello ");
            group->print(std::string(60'000, 'x'));
            throws(Cause::too_large, {"60000"}, [&] { group->print(std::string(60'001, 'x')); });
            rank.barrier();
            if (own == 0)
                group.reset();
            rank.barrier();
            if (own != 0)
                group->print("late");

            CHECK_EQ(heard.size(), own == 0 ? 3 : 1);
            for (const auto& [from, text] : heard)
                CHECK_EQ(text, own == 0 ? "hello " + std::string(60'000, 'x') : "late");
        }}
        .join();
}

TEST(what_is_printed_stays_text)
{
    Group group = Group::alone();
    CHECK_EQ(stderr_of([&] { group.print("one\n\x1b[2J\xc2\x9bzwölf\n"); }),
             "[0] one\n[0] \\x1b[2J\\x9bzwölf\n");
}

} // namespace weft::test
