// The registration cache never goes stale, stays within its bounds, and lets go of memory.
#include "soft_devices.h"

#include <fcntl.h>
#include <glob.h>
#include <linux/userfaultfd.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

namespace weft::test {
namespace {

constexpr std::size_t ample_limit = 64 * MiB;
constexpr std::size_t cached_sized = 40 * KiB; // Lent only from memory that can be watched.

void move_pages(Buffer from, Buffer to)
{
    CHECK_EQ(mremap(from.data(), from.size(), to.size(), MREMAP_MAYMOVE | MREMAP_FIXED, to.data()),
             to.data());
}

void move_away(Buffer buffer)
{
    static std::deque<Pages> kept; // So that no munmap tells of them.
    move_pages(buffer, kept.emplace_back(buffer.size()).bytes);
    map_over(buffer);
}

void move_others_onto(Buffer buffer)
{
    const Pages others{buffer.size()};
    fill(others.bytes, 0);
    move_pages(others.bytes, buffer);
    map_over(others.bytes);
}

void discard(Buffer buffer)
{
    CHECK_EQ(madvise(buffer.data(), buffer.size(), MADV_DONTNEED), 0);
}

void attach_segment_over(Buffer buffer)
{
    const int segment = shmget(IPC_PRIVATE, buffer.size(), 0600);
    shmdt(buffer.data()); // The previous one, if any.
    const void* attached = shmat(segment, buffer.data(), SHM_REMAP);
    CHECK_EQ(shmctl(segment, IPC_RMID, nullptr), 0);
    CHECK_EQ(attached, buffer.data());
}

void remap_on_another_thread(Buffer buffer)
{
    const auto remap = [](void* argument) {
        const int status = status_of([&] { unmap_and_map_again(*static_cast<Buffer*>(argument)); });
        return status == 0 ? nullptr : argument;
    };
    pthread_t thread{};
    void* failure = nullptr;
    CHECK_EQ(pthread_create(&thread, nullptr, remap, &buffer), 0);
    CHECK_EQ(pthread_join(thread, &failure), 0);
    CHECK_EQ(failure, nullptr);
}

// A way of putting other pages at a buffer's address.
struct Way {
    const char* name;
    void (*remap)(Buffer buffer);
};

constexpr auto ways = std::to_array<Way>({
    {"munmap and mmap", unmap_and_map_again},
    {"MADV_DONTNEED", discard},
    {"MAP_FIXED", [](Buffer buffer) { map_over(buffer); }},
    {"mremap away", move_away},
    {"mremap onto it", move_others_onto},
    {"its first page", [](Buffer buffer) { discard(buffer.first(page_size)); }},
    {"a middle page", [](Buffer buffer) { map_over(buffer.subspan(4 * page_size, page_size)); }},
    {"its last page", [](Buffer buffer) { unmap_and_map_again(buffer.last(page_size)); }},
    {"another thread", remap_on_another_thread},
});

// Returns how many registrations it took.
std::uint64_t use_both_ways(VerbsPair& pair, Buffer buffer)
{
    return growth_of(pair.a, Counter::registrations, [&] {
        pair.send_from(buffer);
        pair.receive_into(buffer);
    });
}

void check_cached_until(VerbsPair& pair, Buffer buffer, const std::function<void()>& remap)
{
    use_both_ways(pair, buffer);
    CHECK_EQ(use_both_ways(pair, buffer), 0);
    remap();
    CHECK_GT(use_both_ways(pair, buffer), 0);
}

// Each way has its own pages: after madvise, weft distrusts an address for a while.
void check_each_way_with_messages(std::size_t size)
{
    const Note size_note{"size", size};
    std::deque<Pages> pages;
    VerbsPair pair;
    pair.await_all_rails();
    for (const Way& way : ways) {
        const Note note{"remapped", way.name};
        const Buffer buffer = pages.emplace_back(size).bytes;
        check_cached_until(pair, buffer, [&] { way.remap(buffer); });
    }
    check_stayed_on_verbs(pair.a);
}

// Which access is the first after the remapping, and so meets the old key.
enum class First { read, write };
// How weft learns of it.
enum class Notice { monitor, refresh };

void check_region_follows(VerbsPair& pair, Buffer buffer, First first, Notice notice,
                          const std::function<void()>& remap)
{
    const Note note{"first access", first == First::read ? "read" : "write"};
    fill(buffer, 1);
    const std::array whole{iovec{buffer.data(), buffer.size()}};
    const auto region = open_region(pair.a.domain(), whole);
    const Place place{A, 0, fi_mr_key(region.get())};
    await_direct_access(pair.b, place);

    Op& written = pair.b.outgoing(buffer.size());
    remap();
    if (notice == Notice::refresh)
        CHECK_EQ(fi_mr_refresh(region.get(), whole.data(), whole.size(), 0), 0);
    if (first == First::read) {
        fill(buffer, 2);
        const Op& fetched = read(pair.b, place, buffer.size());
        succeeds(fetched);
        check_pattern(fetched.buffer, 2);
    }
    start_write(pair.b, written, place);
    succeeds(written);
    check_pattern(buffer, written.seed);
}

void check_ways_with_regions(std::span<const Way> chosen)
{
    std::deque<Pages> pages;
    VerbsPair pair;
    const std::string said = stderr_of([&] {
        for (const Way& way : chosen) {
            const Note note{"remapped", way.name};
            for (const First first : {First::read, First::write}) {
                const Buffer buffer = pages.emplace_back(cached_sized).bytes;
                check_region_follows(pair, buffer, first, Notice::monitor,
                                     [&] { way.remap(buffer); });
            }
        }
    });
    CHECK_EQ(said, "");
    check_stayed_on_verbs(pair.b);
}

// For memory that weft cannot watch.
void check_never_cached(VerbsPair& pair, Buffer buffer, const std::function<void()>& remap)
{
    for (int round = 0; round < 2; ++round) {
        CHECK_GT(use_both_ways(pair, buffer), 0);
        CHECK_GT(use_both_ways(pair, buffer), 0);
        CHECK_EQ(use_both_ways(pair, buffer.first(cached_sized)), 0);
        remap();
    }
    for (const First first : {First::read, First::write})
        check_region_follows(pair, buffer, first, Notice::refresh, remap);
    check_stayed_on_verbs(pair.a);
}

int open_userfaultfd()
{
    return static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY));
}

void deny_userfaultfd()
{
    deny_system_call(SYS_userfaultfd);
    CHECK_EQ(open_userfaultfd(), -1);
}

// The thread that watches for unmapping, or 0 until it has run and named itself.
pid_t find_the_watcher()
{
    pid_t watcher = 0;
    glob_t names{};
    CHECK_EQ(glob("/proc/self/task/*/comm", 0, nullptr, &names), 0);
    for (const char* path : std::span{names.gl_pathv, names.gl_pathc}) {
        if (contents_of(path) == "weft-unmap\n")
            watcher = std::stoi(path + std::strlen("/proc/self/task/"));
    }
    globfree(&names);
    return watcher;
}

// Binds this thread and the watcher to one core, where this one always wins.
void starve_the_watcher()
{
    pid_t watcher = 0;
    wait_until([&] { return (watcher = find_the_watcher()) != 0; });

    cpu_set_t core{};
    CPU_SET(sched_getcpu(), &core);
    for (const pid_t thread : {gettid(), watcher})
        CHECK_EQ(sched_setaffinity(thread, sizeof core, &core), 0);
    const sched_param no_priority{};
    CHECK_EQ(sched_setscheduler(watcher, SCHED_IDLE, &no_priority), 0);
}

// Sends each of so many mappings once, and returns how much more memory is pinned afterwards.
std::int64_t pinned_by_sending(VerbsPair& pair, std::size_t pieces, std::size_t size)
{
    std::deque<Pages> pages;
    pair.send_from(pages.emplace_back(size).bytes); // The receiver's buffer is pinned from now on.
    const std::int64_t before = pinned_bytes();
    const auto send_the_rest = [&] {
        for (std::size_t piece = 1; piece < pieces; ++piece)
            pair.send_from(pages.emplace_back(size).bytes);
    };
    CHECK_GE(growth_of(pair.a, Counter::registrations, send_the_rest), pieces - 1);
    const std::int64_t growth = pinned_bytes() - before;
    pair.send_from(pages.front().bytes); // Long since evicted.
    check_stayed_on_verbs(pair.a);
    return growth;
}

} // namespace

TEST(without_root_a_buffer_is_cached_until_it_is_remapped_in_any_way)
{
    use_verbs();
    limit_locked_memory(ample_limit);
    check_each_way_with_messages(cached_sized);
}

TEST(a_large_buffer_is_cached_until_it_is_remapped_in_any_way)
{
    use_verbs();
    for (const std::size_t size : {zero_copy_sized, 5 * MiB})
        check_each_way_with_messages(size);
}

TEST(a_buffer_that_is_sent_right_after_remapping_has_its_new_bytes_though_the_watcher_lags)
{
    use_verbs();
    const Pages pages{cached_sized};
    VerbsPair pair;
    pair.send_from(pages.bytes);
    starve_the_watcher();
    for (int round = 0; round < (soaking() ? 500 : 20); ++round) {
        unmap_and_map_again(pages.bytes);
        pair.send_from(pages.bytes);
    }
}

TEST(without_root_a_directly_accessed_region_follows_its_memory)
{
    use_verbs();
    limit_locked_memory(ample_limit);
    check_ways_with_regions(std::span{ways}.first(soaking() ? ways.size() : 1));
}

TEST(a_directly_accessed_region_follows_its_memory)
{
    use_verbs();
    check_ways_with_regions(ways);
}

// Nothing but the pipe tells the initiator, and no thread of the target's could after that.
TEST(a_write_that_follows_a_remapping_reaches_the_new_pages_though_the_target_has_stopped_since)
{
    use_verbs();
    constexpr std::uint64_t rounds = 4;
    Process target{[](const Channel& parent) {
        const Pages pages{cached_sized};
        Endpoint endpoint{with_rma};
        const fi_addr_t peer = connect(endpoint, parent);
        for (std::uint64_t round = 0; round < rounds; ++round) {
            fill(pages.bytes, rounds);
            const auto region =
                open_region(endpoint.domain(), std::array{iovec{pages.bytes.data(), cached_sized}});
            announce({peer, 0, fi_mr_key(region.get())}, parent);
            parent.await();
            map_over(pages.bytes);
            raise(SIGSTOP);
            parent.await();
            check_pattern(pages.bytes, round);
        }
    }};
    Endpoint endpoint{with_rma};
    const fi_addr_t peer = connect(endpoint, target);
    for (std::uint64_t round = 0; round < rounds; ++round) {
        const Place place = learn_window(peer, target);
        await_direct_access(endpoint, place);
        target.signal();
        target.await_stop();
        const Op& written = write(endpoint, place, cached_sized, {.seed = round});
        check_pending(written);
        target.resume();
        succeeds(written);
        target.signal();
    }
    target.join();
    CHECK_EQ(on_verbs(endpoint, Counter::reconnects), 0);
}

TEST(a_region_is_direct_again_after_other_memory_has_been_unmapped)
{
    use_verbs();
    VerbsPair pair;
    const Pages other{cached_sized};
    const Window window{pair.a, A, 8};
    for (int round = 0; round < 3; ++round) {
        await_direct_access(pair.b, window.at());
        pair.send_from(other.bytes);
        unmap_and_map_again(other.bytes);
    }
    await_direct_access(pair.b, window.at());
    CHECK_EQ(on_verbs(pair.b, Counter::reconnects), 0);
}

TEST(a_write_to_a_region_does_not_touch_the_pages_that_have_been_moved_out_of_it)
{
    use_verbs();
    const Pages pages{cached_sized};
    const Pages new_place{cached_sized};
    VerbsPair pair;
    const auto move = [&] {
        move_pages(pages.bytes, new_place.bytes);
        map_over(pages.bytes);
    };
    check_region_follows(pair, pages.bytes, First::write, Notice::monitor, move);
    check_pattern(new_place.bytes, 1);
}

TEST(a_refreshed_region_follows_a_segment_that_is_attached_over_it)
{
    use_verbs();
    const Pages pages{cached_sized};
    VerbsPair pair;
    fill(pages.bytes, 1);
    const std::array whole{iovec{pages.bytes.data(), pages.bytes.size()}};
    const auto region = open_region(pair.a.domain(), whole);
    const Place place{A, 0, fi_mr_key(region.get())};
    await_direct_access(pair.b, place);

    const int segment = shmget(IPC_PRIVATE, cached_sized, 0600);
    CHECK_EQ(shmat(segment, pages.bytes.data(), SHM_REMAP), pages.bytes.data());
    CHECK_EQ(shmctl(segment, IPC_RMID, nullptr), 0);
    CHECK_EQ(fi_mr_refresh(region.get(), whole.data(), whole.size(), 0), 0);
    succeeds(write(pair.b, place, cached_sized, {.seed = 2}));
    check_pattern(pages.bytes, 2);
}

TEST(a_buffer_that_spans_two_mappings_is_cached_until_either_is_remapped)
{
    use_verbs();
    const Pages pages{cached_sized};
    VerbsPair pair;
    const std::array halves{pages.bytes.first(cached_sized / 2),
                            pages.bytes.last(cached_sized / 2)};
    for (const Buffer half : halves) {
        // Any advice that differs splits a mapping, and this one needs no huge pages.
        CHECK_EQ(madvise(half.data(), half.size(), MADV_DONTDUMP), 0);
        check_cached_until(pair, pages.bytes, [&] { map_over(half); });
    }
}

TEST(a_buffer_that_is_freed_and_allocated_again_has_its_new_bytes)
{
    use_verbs();
    VerbsPair pair;
    pair.await_all_rails();
    for (const bool mapped : {true, false}) {
        const Note note{"from", mapped ? "mmap" : "the heap"};
        CHECK_EQ(mallopt(M_MMAP_THRESHOLD, mapped ? 128 * KiB : 4 * MiB), 1);
        const void* previous = nullptr;
        std::size_t reuses = 0;
        for (int round = 0; round < 8; ++round, malloc_trim(0)) {
            Bytes buffer(MiB);
            reuses += std::exchange(previous, buffer.data()) == buffer.data() ? 1 : 0;
            use_both_ways(pair, buffer);
        }
        CHECK_GT(reuses, 0);
    }
}

TEST(a_buffer_that_brk_gives_back_and_takes_again_has_its_new_bytes)
{
    use_verbs();
    VerbsPair pair;
    pair.await_all_rails();
    // malloc must have no reason to move the break meanwhile.
    CHECK_EQ(mallopt(M_TRIM_THRESHOLD, GiB), 1);
    CHECK_EQ(mallopt(M_MMAP_THRESHOLD, 16 * MiB), 1);
    blank(8 * MiB);
    sbrk(static_cast<std::intptr_t>(-reinterpret_cast<std::uintptr_t>(sbrk(0)) % page_size));
    const Buffer buffer{static_cast<std::uint8_t*>(sbrk(zero_copy_sized)), zero_copy_sized};
    const auto shrink_and_grow = [&] {
        CHECK_EQ(sbrk(-std::intptr_t{zero_copy_sized}), buffer.data() + zero_copy_sized);
        CHECK_EQ(sbrk(zero_copy_sized), buffer.data());
    };
    check_cached_until(pair, buffer, shrink_and_grow);
    check_region_follows(pair, buffer, First::write, Notice::monitor, shrink_and_grow);
}

// The first write to such memory gives it other pages, and no event tells of that.
TEST(memory_that_was_sent_untouched_or_read_only_sends_what_is_written_to_it_later)
{
    use_verbs();
    VerbsPair pair;
    for (const int protection : {PROT_READ | PROT_WRITE, PROT_READ}) {
        const Note note{"protection", protection};
        const Pages pages{zero_copy_sized};
        CHECK_EQ(mprotect(pages.bytes.data(), zero_copy_sized, protection), 0);
        pair.send_as_it_is(pages.bytes);
        CHECK_EQ(mprotect(pages.bytes.data(), zero_copy_sized, PROT_READ | PROT_WRITE), 0);
        use_both_ways(pair, pages.bytes);
    }
}

TEST(shared_memory_and_files_are_never_cached)
{
    use_verbs();
    const Pages pages{zero_copy_sized};
    const Buffer buffer = pages.bytes;
    const Descriptor file{memfd_create("buffer", MFD_CLOEXEC)};
    const auto empty_the_file = [&] {
        CHECK_EQ(ftruncate(file.get(), 0), 0);
        CHECK_EQ(ftruncate(file.get(), zero_copy_sized), 0);
    };
    empty_the_file();
    VerbsPair pair;

    for (const int sharing : {MAP_SHARED, MAP_PRIVATE}) {
        const Note note{"a file mapped with flags", sharing};
        map_over(buffer, sharing, file.get());
        check_never_cached(pair, buffer, empty_the_file);
    }
    const auto share = [](Buffer place) { map_over(place, MAP_SHARED | MAP_ANONYMOUS); };
    for (const Way& way : {Way{"shared", share}, Way{"System V", attach_segment_over}}) {
        const Note note{"memory", way.name};
        way.remap(buffer);
        check_never_cached(pair, buffer, [&] { way.remap(buffer); });
    }
}

// The kernel reports no unmapping when a segment takes the place of other memory.
TEST(a_cached_buffer_that_a_system_v_segment_replaces_has_its_new_bytes)
{
    use_verbs();
    const Pages pages{zero_copy_sized};
    VerbsPair pair;
    pair.await_all_rails();
    check_cached_until(pair, pages.bytes, [&] { attach_segment_over(pages.bytes); });
}

TEST(nothing_is_cached_where_userfaultfd_is_denied)
{
    use_verbs();
    deny_userfaultfd();
    const Pages pages{zero_copy_sized};
    VerbsPair pair;
    const auto remap = [&] { unmap_and_map_again(pages.bytes); };
    CHECK_EQ(stderr_of([&] { check_never_cached(pair, pages.bytes, remap); }), "");
}

TEST(memory_that_the_applications_userfaultfd_watches_is_not_cached)
{
    use_verbs();
    const Pages pages{zero_copy_sized};
    const Descriptor watcher{open_userfaultfd()};
    uffdio_api api{UFFD_API, 0, 0};
    CHECK_EQ(ioctl(watcher.get(), UFFDIO_API, &api), 0);
    const auto remap_and_watch = [&] {
        map_over(pages.bytes);
        uffdio_register range{
            {reinterpret_cast<std::uintptr_t>(pages.bytes.data()), zero_copy_sized},
            UFFDIO_REGISTER_MODE_WP,
            0};
        CHECK_EQ(ioctl(watcher.get(), UFFDIO_REGISTER, &range), 0);
    };
    remap_and_watch();
    VerbsPair pair;
    check_never_cached(pair, pages.bytes, remap_and_watch);
}

// mremap refuses a range that spans several mappings, and watching part of one would split it.
TEST(a_mapping_of_which_a_part_was_sent_can_still_grow_and_move)
{
    use_verbs();
    const Pages old_place{4 * cached_sized};
    const Pages new_place{8 * cached_sized};
    VerbsPair pair;
    fill(old_place.bytes, 1);
    pair.send_as_it_is(old_place.bytes.subspan(cached_sized, cached_sized));
    CHECK_GT(on_verbs(pair.a, Counter::registrations), 0);

    move_pages(old_place.bytes, new_place.bytes);
    map_over(old_place.bytes);
    check_pattern(new_place.bytes.first(old_place.bytes.size()), 1);
    for (const Buffer place : {new_place.bytes, old_place.bytes})
        use_both_ways(pair, place.subspan(cached_sized, cached_sized));
}

TEST(pinned_memory_is_released_after_munmap_and_by_close)
{
    use_verbs();
    const std::int64_t at_first = pinned_bytes();
    const Pages kept{zero_copy_sized};
    {
        VerbsPair pair;
        pair.await_all_rails();
        use_both_ways(pair, kept.bytes);
        const std::int64_t before = pinned_bytes();
        {
            const Pages unmapped{zero_copy_sized};
            use_both_ways(pair, unmapped.bytes);
            CHECK_GE(pinned_bytes() - before, zero_copy_sized);
        }
        detach_all(); // The application need not call weft for it.
        wait_until([&] { return pinned_bytes() <= before; });
    }
    CHECK_EQ(pinned_bytes(), at_first);
}

TEST(a_sparse_mapping_is_not_filled_by_the_buffers_in_it)
{
    use_verbs();
    const Pages pages{256 * MiB};
    VerbsPair pair;
    pair.send_from(pages.bytes.first(cached_sized));
    const std::int64_t before = private_resident_bytes();
    for (std::size_t at = 32 * MiB; at < pages.bytes.size(); at += 32 * MiB)
        pair.send_from(pages.bytes.subspan(at, cached_sized));
    CHECK_LT(private_resident_bytes() - before, 32 * MiB); // Huge pages may come with each.
}

TEST(the_cache_holds_at_most_1024_buffers)
{
    const SoftDevices devices{"net0"}; // Each adapter would count the same pages again.
    VerbsPair pair;
    const std::int64_t pinned = pinned_by_sending(pair, 1200, cached_sized);
    CHECK_LE(pinned, 1024 * cached_sized);
    CHECK_GT(pinned, 512 * cached_sized);
}

TEST(the_cache_holds_at_most_half_of_the_limit_on_locked_memory)
{
    use_verbs();
    limit_locked_memory(ample_limit);
    VerbsPair pair;
    pair.await_all_rails();
    const std::int64_t pinned = pinned_by_sending(pair, 48, MiB);
    CHECK_LE(pinned, ample_limit / 2);
    CHECK_GT(pinned, ample_limit / 8);
}

} // namespace weft::test
