// Joining through a key-value store.
#include "joining/store_exchange.h"
#include "ranks.h"

#include <filesystem>
#include <fstream>
#include <thread>

namespace weft::test {

namespace {

// A file for each key.
class FolderStore final : public Store {
public:
    FolderStore() { CHECK(mkdtemp(folder_.data())); }
    ~FolderStore() override { std::filesystem::remove_all(folder_); }

    void set(const std::string& key, const std::string& value) override
    {
        const std::string path = path_of(key);
        std::ofstream{path + ".new"} << value;
        std::filesystem::rename(path + ".new", path);
    }

    std::optional<std::string> find(const std::string& key) override { return read(path_of(key)); }

    std::string everything() const
    {
        std::string bytes;
        for (const auto& file : std::filesystem::directory_iterator{folder_})
            bytes += *read(file.path());
        return bytes;
    }

private:
    static std::optional<std::string> read(const std::string& path)
    {
        std::ifstream file{path};
        if (!file)
            return std::nullopt;
        return std::string{std::istreambuf_iterator{file}, {}};
    }

    std::string path_of(std::string key) const
    {
        std::ranges::replace(key, '/', '-');
        return folder_ + "/" + key;
    }

    std::string folder_ = std::filesystem::temp_directory_path() / "weft-store-XXXXXX";
};

void join_all(Store& store, int latecomer)
{
    Job{3,
        [&](Rank& process) {
            const int rank = static_cast<int>(process.index);
            if (rank == latecomer)
                std::this_thread::sleep_for(50ms);
            Group group = Group::join(rank, 3, store);
            CHECK_EQ(group.rank(), rank);
            check_carries_on(group);
        }}
        .join();
}

} // namespace

GROUP_TEST(a_store_serves_again_with_the_keys_of_the_last_job_in_it)
{
    FolderStore store;
    for (const int latecomer : {0, 0, 2})
        join_all(store, latecomer);
}

TEST(a_reader_of_the_store_sees_no_part)
{
    FolderStore store;
    const auto part_of = [](std::size_t rank) { return std::string(16, "ab"[rank]); };
    Job{2,
        [&](Rank& process) {
            const std::string own = part_of(process.index);
            std::string all(32, 0);
            runtime::allgather_through(store, static_cast<int>(process.index),
                                       std::as_bytes(std::span{own}),
                                       std::as_writable_bytes(std::span{all}), 10s);
            CHECK(all == part_of(0) + part_of(1));
        }}
        .join();
    const std::string stored = store.everything();
    CHECK(stored.size() > 32);
    CHECK(stored.find(part_of(0)) == std::string::npos);
    CHECK(stored.find(part_of(1)) == std::string::npos);
}

TEST(a_join_through_a_store_names_the_ranks_that_are_missing)
{
    FolderStore store;
    const auto misses = [&](int rank, int size, const std::vector<int>& absent) {
        const auto join = [&] { Group::join(rank, size, store, {.timeout = 50ms}); };
        CHECK(blames(throws(Cause::timeout, {"has waited 50 ms"}, join), absent));
    };
    misses(1, 3, {0});
    misses(0, 3, {1, 2});
    misses(1, 3, {2});
    join_all(store, 0);
    misses(1, 3, {0});
}

TEST(rubbish_in_the_store_is_waited_out)
{
    FolderStore store;
    for (const char* key : {"leader", "parts", "hello/1", "welcome/1"})
        store.set(std::string{"weft/"} + key, "rubbish");
    join_all(store, 0);
}

} // namespace weft::test
