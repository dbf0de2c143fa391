// Strided arrays, and elements that are not plain data.
#include "ranks.h"

#include <random>
#include <set>

namespace {

// It could be copied bytewise, but its address means nothing elsewhere, so the hook must win.
struct Word {
    explicit Word(std::string_view text) : text{&*known().insert(std::string{text}).first} {}

    static std::set<std::string>& known()
    {
        static std::set<std::string> words;
        return words;
    }

    const std::string* text;
};

// Column-major, and with its first element away from its handle.
struct Matrix {
    static constexpr std::size_t rank() { return 2; }
    int* data_handle() const { return storage; }
    int extent(std::size_t dimension) const { return dimension == 0 ? 2 : 3; }
    int stride(std::size_t dimension) const { return dimension == 0 ? 1 : 2; }
    auto mapping() const
    {
        return [](std::size_t row, std::size_t column) { return 1 + row + 2 * column; };
    }

    int* storage;
};

// Of the same shape, but with elements of its own.
struct Row {
    static constexpr std::size_t rank() { return 1; }
    int* data_handle() { return cells.data(); }
    const int* data_handle() const { return cells.data(); }
    std::size_t extent(std::size_t) const { return cells.size(); }
    int stride(std::size_t) const { return 1; }

    std::vector<int> cells;
};

} // namespace

template <>
struct weft::Serializer<Word> {
    static std::string serialize(const Word& word)
    {
        return *word.text == "secret" ? throw std::domain_error{"keep it"} : *word.text;
    }
    static Word deserialize(std::string_view bytes)
    {
        return bytes == "taboo" ? throw std::domain_error{"not that word"} : Word{bytes};
    }
};

namespace weft::test {

namespace {

static_assert(Sendable<const std::vector<std::string>&> && Sendable<View<const Word>>);
static_assert(!Sendable<int*> && !Sendable<std::vector<const char*>> && !Sendable<std::set<int>>);
static_assert(Receivable<std::vector<int>&> && Receivable<std::span<int>> && Receivable<Matrix>);
static_assert(!Receivable<std::vector<int>> && !Receivable<View<const int>&>);

// A block of these extents somewhere in a larger array, with its dimensions stored in any order and
// some of them backwards.
View<int> scatter(std::vector<int>& storage, const Indices& extents, std::mt19937& random)
{
    std::vector<std::size_t> order = counting<std::size_t>(extents.size());
    std::ranges::shuffle(order, random);
    Indices strides = extents;
    std::int64_t size = 1 + static_cast<std::int64_t>(random() % 2);
    std::int64_t first = 0;
    for (const std::size_t dimension : order) {
        strides[dimension] = random() % 4 == 0 ? -size : size;
        first +=
            strides[dimension] < 0 ? size * std::max<std::int64_t>(extents[dimension] - 1, 0) : 0;
        size *= extents[dimension] + static_cast<std::int64_t>(random() % 3) + 1;
    }
    storage.assign(size, -1);
    return {storage.data() + first, extents, strides};
}

void fill(const View<int>& view, int first, int step = 1)
{
    view.for_each([&](int& element) { element = std::exchange(first, first + step); });
}

// Nor has anything around it been touched.
void check_holds(const View<int>& view, const std::vector<int>& storage, int first, int step = 1)
{
    view.for_each([&](int element) { CHECK_EQ(element, std::exchange(first, first + step)); });
    CHECK_EQ(std::ranges::count(storage, -1), storage.size() - view.size());
}

} // namespace

GROUP_TEST(random_views_are_sent_broadcast_and_reduced_into_other_layouts)
{
    on_ranks(3, [](Group& group) {
        const int rank = group.rank();
        for (unsigned seed = 0; seed < (soaking() ? 2000 : 60); ++seed) {
            const Note note{"seed", seed};
            std::mt19937 shared(soak_seed() + seed);
            std::mt19937 own{3 * seed + rank};
            Indices extents;
            for (unsigned dimensions = shared() % 5; extents.size() < dimensions;)
                extents.push_back(static_cast<int>(
                    shared() % (seed % 4 == 0 ? 200 / dimensions / dimensions : 5)));
            std::vector<int> storage;
            std::vector<int> other_storage;
            const View<int> view = scatter(storage, extents, own);
            const View<int> other = scatter(other_storage, extents, own);

            fill(view, rank);
            Future<> sent = group.start_send(view, (rank + 1) % 3);
            group.receive(other, (rank + 2) % 3);
            sent.get();
            check_holds(other, other_storage, (rank + 2) % 3);

            group.broadcast(other, 1);
            check_holds(other, other_storage, 0);
            group.allreduce(view);
            check_holds(view, storage, 3, 3);
            group.reduce(other, 2, std::plus{});
            check_holds(other, other_storage, 0, rank == 2 ? 3 : 1);
            CHECK(group.allgather(view)[1] == group.allgather(view)[2]);
        }
    });
}

TEST(blocks_transposes_mdspans_and_one_layout_at_many_places)
{
    Group group = Group::alone();
    std::vector<int> cells = counting<int>(24);
    const View box{cells.data(), {2, 3, 4}};
    const auto travelled = [&](const auto& array) { return group.allgather(array)[0]; };
    CHECK(travelled(box.block({1, 1, 1}, {1, 2, 2})) == std::vector{17, 18, 21, 22});
    CHECK(travelled(box.block({0, 0, 3}, {2, 2, 1}).transposed()) == std::vector{3, 15, 7, 19});
    CHECK(travelled(box.permuted({2, 0, 1}).block({1, 0, 0}, {1, 2, 1})) == std::vector{1, 13});
    CHECK(travelled(box.block({2, 3, 4}, {0, 0, 0})).empty());
    CHECK(travelled(Matrix{cells.data()}) == std::vector{1, 3, 5, 2, 4, 6});

    const Layout every_third{{3}, {3}};
    const std::array<char, 8> letters{'a', 'b', 'c', 'd', 'e', 'f', 'g', 'h'};
    CHECK(travelled(every_third.at(&cells[0])) == std::vector{0, 3, 6});
    CHECK(travelled(every_third.at(&cells[10])) == std::vector{10, 13, 16});
    CHECK_EQ(travelled(every_third.at(&letters[1])), "beh");

    group.send(std::array{-1, -2, -3, -4, -5, -6}, 0);
    group.receive(Matrix{cells.data()}, 0);
    CHECK(std::ranges::equal(std::span{cells}.first(8), std::array{0, -1, -4, -2, -5, -3, -6, 7}));
}

TEST(a_temporary_that_owns_its_elements_is_taken_over)
{
    static_assert(Receivable<Row&> && !Receivable<Row>);
    Group group = Group::alone();
    const Future<> sent = group.start_send(Row{std::vector<int>(100'000, 5)}, 0);
    Row row{std::vector<int>(100'000, 9)};
    group.receive(row, 0);
    CHECK_EQ(std::ranges::count(row.cells, 5), 100'000);
}

TEST(a_broadcast_that_one_rank_cannot_finish_leaves_nobody_waiting)
{
    on_ranks(2, [](Group& group) {
        std::array<int, 2> cells{};
        throws(Cause::system, {"rank 1 has failed", "overlap"}, [&] {
            group.broadcast(View{cells.data(), {2}, {1 - group.rank()}}, 0);
        });
    });
}

TEST(a_view_that_makes_no_sense_is_refused)
{
    Group group = Group::alone();
    int cell = 0;
    const View square{&cell, {2, 2}, {0, 0}};
    constexpr std::int64_t huge = std::int64_t{1} << 60;
    throws(Cause::invalid, {"[2, -1]"}, [&] { View{&cell, {2, -1}}; });
    throws(Cause::invalid, {"strides [1]"}, [&] { View{&cell, {2, 2}, {1}}; });
    throws(Cause::invalid, {"does not fit in [2, 2]"}, [&] { square.block({1, 0}, {2, 1}); });
    throws(Cause::invalid, {"[0, 0] is no order"}, [&] { square.permuted({0, 0}); });
    throws(Cause::too_large, {"16 dimensions"}, [&] { View{&cell, std::vector<int>(17, 1)}; });
    throws(Cause::too_large, {"2^61"}, [&] { View{&cell, {huge, huge}}; });
    throws(Cause::too_large, {"2^61"}, [&] { group.send(View{&cell, {huge}}, 0); });
    throws(Cause::too_large, {"2^61"}, [&] { group.send(View{&cell, {2}, {huge}}, 0); });
    throws(Cause::invalid, {"null"}, [&] { group.send(View<int>{nullptr, {1}}, 0); });
    throws(Cause::invalid, {"overlap"}, [&] { group.allreduce(square); });
    throws(Cause::invalid, {"overlap"}, [&] { group.receive(square, 0); });
    check_carries_on(group);
}

GROUP_TEST(elements_that_are_not_plain_go_through_their_serializer)
{
    on_ranks(3, [](Group& group) {
        const int rank = group.rank();
        const auto spelt = [](const std::vector<Word>& words) {
            std::string text;
            for (const Word& word : words)
                text += *word.text + ",";
            return text;
        };
        const std::string own = std::to_string(rank);
        std::vector words{Word{"a" + own}, Word{"b" + own}, Word{""}, Word{"d" + own}};
        const View square{words.data(), {2, 2}};

        group.broadcast(rank == 0 ? square : square.transposed(), 0);
        CHECK_EQ(spelt(words), rank == 0 ? "a0,b0,,d0," : "a0,,b0,d0,");
        group.allreduce(square.block({0, 1}, {2, 1}), [](const Word& one, const Word& other) {
            return Word{*one.text + "+" + *other.text};
        });
        CHECK_EQ(*words[1].text, "b0++");
        CHECK_EQ(*words[3].text, "d0+d0+d0");

        group.send(Word{own}, (rank + 1) % 3);
        CHECK_EQ(*group.receive<Word>((rank + 2) % 3).text, std::to_string((rank + 2) % 3));
        group.send(words, rank);
        throws(Cause::mismatch, {"4 elements came", "takes 2"},
               [&] { group.receive(std::span{words}.first(2), rank); });
        group.send(std::string{"\xff\xff\xff\xff\xff\xff\xff\xff!"}, rank);
        throws(Cause::bad_data, {"no sequence"}, [&] { group.receive(words, rank); });
        throws(Cause::bad_data, {"serializer", "keep it"},
               [&] { group.allgather(Word{"secret"}); });
        throws(Cause::bad_data, {"rank 1", "not that word"},
               [&] { group.allgather(Word{rank == 1 ? "taboo" : "fine"}); });
    });
}

} // namespace weft::test
