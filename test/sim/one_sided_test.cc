// RMA and atomics over simulated links.
#include <list>

#include "sim/application.h"
#include "sim/seeds.h"

namespace weft::sim {
namespace {

using ByteVector = std::vector<std::byte>;

constexpr std::uint8_t uint8_datatype = 1;
constexpr std::uint8_t sum_op = 2;

ScatteredBytes random_bytes(Random& random, std::size_t size)
{
    ScatteredBytes bytes{random, size, 1 + random.below(iov_limit)};
    for (Cursor unfilled{bytes.view()}; unfilled.remaining() > 0;)
        unfilled.write(bytes_of(random.any()));
    return bytes;
}

// A region that one initiator has to itself, so that a plain copy can model it.
struct Window {
    Window(Random& random, Node& owner, std::uint64_t key)
        : owner(owner), key(key), memory(random_bytes(random, 1 + random.up_to(100_KiB))),
          model(memory.contents()), region(memory.view(), 0, FI_REMOTE_READ | FI_REMOTE_WRITE)
    {
        CHECK(owner.regions.add(key, region));
    }
    ~Window() { close(); }

    void close()
    {
        if (std::exchange(is_closed, true))
            return;
        owner.regions.remove(key);
        owner.engine.target().revoke(key, region);
        memory.scribble_and_free();
    }

    Node& owner;
    std::uint64_t key;
    ScatteredBytes memory;
    ByteVector model;
    Region region;
    bool is_closed = false;
    bool has_long_read = false; // since the last fence
};

struct Operation {
    Window& window;
    ScatteredBytes source;
    ScatteredBytes result;
    ByteVector expected{};
    bool is_complete = false;
};

class Traffic {
public:
    Traffic(Random& random, Network& network) : random_(random), network_(network)
    {
        for (std::size_t pair = 0; pair < network.size() * network.size(); ++pair)
            windows_.emplace_back(random, network[pair % network.size()], pair);
    }

    std::deque<Window>& windows() { return windows_; }

    void start_one()
    {
        const std::size_t pair = random_.below(windows_.size());
        Window& window = windows_[pair];
        const bool is_atomic = random_.one_in(3);
        const bool fetches = random_.one_in(2);
        const bool modifies = is_atomic || !fetches;
        const std::vector<Range> ranges =
            choose_ranges(window, is_atomic ? snapshot_max : SIZE_MAX);
        std::size_t size = 0;
        for (const Range& range : ranges)
            size += range.size;
        const bool is_fenced = (modifies && window.has_long_read) || random_.one_in(20);

        Operation& operation =
            operations_.emplace_back(Operation{window, random_bytes(random_, modifies ? size : 0),
                                               random_bytes(random_, fetches ? size : 0)});
        const AccessRequest request{.source = operation.source.view(),
                                    .result = operation.result.view(),
                                    .ranges = ranges,
                                    .flags = FI_COMPLETION | (is_atomic ? FI_ATOMIC : FI_RMA) |
                                             (fetches ? FI_READ : FI_WRITE) |
                                             (is_fenced ? FI_FENCE : 0),
                                    .context = &operation,
                                    .datatype = uint8_datatype,
                                    .op = sum_op};
        Node& node = network_[pair / network_.size()];
        if (node.engine.dispatcher().submit(node.peers[pair % network_.size()], request) != 0)
            return operations_.pop_back();
        window.has_long_read =
            (window.has_long_read && !is_fenced) || (!modifies && size > snapshot_max);
        model(operation, request);
    }

    // With `is_faithful`, every byte and every error must be what the model says.
    void check_completions(Rank rank, bool is_faithful = true)
    {
        Completions& completions = network_[rank].completions;
        while (completions.ready() > 0 || completions.has_failure()) {
            const std::optional<Failure> failure = completions.pop_failure();
            void* context =
                failure ? failure->entry.op_context : completions.pop().entry.op_context;
            if (!context && !is_faithful)
                continue; // Garbling has made up completion data.
            Operation& operation = *static_cast<Operation*>(context);
            CHECK(!std::exchange(operation.is_complete, true));
            if (is_faithful && failure) {
                CHECK(operation.window.is_closed);
                CHECK(failure->code == FI_EKEYREJECTED || failure->code == FI_ECANCELED);
                cut_short += failure->code == FI_ECANCELED ? 1 : 0;
            } else if (is_faithful) {
                CHECK(operation.result.contents() == operation.expected);
            }
            operation.source.scribble_and_free();
            operation.result.scribble_and_free();
        }
    }

    bool is_complete() const
    {
        return std::all_of(operations_.begin(), operations_.end(),
                           [](const Operation& operation) { return operation.is_complete; });
    }

    std::size_t cut_short = 0; // by the close of their region

private:
    std::vector<Range> choose_ranges(const Window& window, std::size_t longest)
    {
        std::vector<Range> ranges(random_.one_in(2) ? 1 : 1 + random_.below(range_limit));
        for (Range& range : ranges) {
            const std::size_t size = random_.up_to(std::min(longest, window.model.size()));
            range = {random_.up_to(window.model.size() - size), size, window.key};
        }
        return ranges;
    }

    static void model(Operation& operation, const AccessRequest& request)
    {
        const ByteVector source = operation.source.contents();
        auto operand = source.begin();
        for (const Range& range : request.ranges) {
            for (std::byte& cell :
                 std::span{operation.window.model}.subspan(range.address, range.size)) {
                if (request.flags & FI_READ)
                    operation.expected.push_back(cell);
                const int kept = request.flags & FI_ATOMIC ? std::to_integer<int>(cell) : 0;
                if (!source.empty())
                    cell = static_cast<std::byte>(kept + std::to_integer<int>(*operand++));
            }
        }
    }

    Random& random_;
    Network& network_;
    std::deque<Window> windows_;
    std::list<Operation> operations_;
};

TEST(accesses_do_what_a_plain_copy_would_until_their_region_closes)
{
    std::size_t cut_short = 0;
    for_each_seed(200, [&](Random& random) {
        Network network{random, 1 + random.below(3), 1_MiB};
        Traffic traffic{random, network};
        const auto check_completions = [&] {
            for (Rank rank = 0; rank < network.size(); ++rank)
                traffic.check_completions(rank);
        };
        const std::uint64_t steps_per_call = 1 + random.up_to(100);
        for (unsigned call = 0; call < 100; ++call) {
            traffic.start_one();
            if (random.one_in(40))
                traffic.windows()[random.below(traffic.windows().size())].close();
            for (std::uint64_t step = random.below(steps_per_call); step > 0; --step) {
                network.step();
                check_completions();
            }
        }
        network.settle();
        check_completions();

        CHECK(traffic.is_complete());
        for (const Window& window : traffic.windows())
            CHECK(window.is_closed || window.memory.contents() == window.model);
        for (Rank rank = 0; rank < network.size(); ++rank)
            CHECK(!network[rank].engine.expects_input() && !network[rank].engine.owes_output());
        cut_short += traffic.cut_short;
    });
    CHECK(cut_short > 0 || std::getenv("WEFT_TEST_SEED"));
}

// Every buffer is an allocation of its own, so under ASan any stray byte ends this test.
TEST(garbled_accesses_and_replies_stay_within_their_memory)
{
    std::size_t failures = 0;
    for_each_seed(400, [&](Random& random) {
        Network network{random, 2, 1_MiB};
        network.tamper = [&](Rank, MutableBytes bytes) {
            if (!bytes.empty() && random.one_in(8))
                bytes[random.below(std::min<std::size_t>(bytes.size(), 80))] ^= std::byte{1}
                                                                                << random.below(8);
        };
        Traffic traffic{random, network};
        for (unsigned call = 0; call < 30; ++call) {
            traffic.start_one();
            network.settle();
        }
        for (Rank rank = 0; rank < network.size(); ++rank) {
            for (Peer& peer : network[rank].peers) {
                failures += peer.error == FI_EIO ? 1 : 0;
                network[rank].engine.on_disconnected(peer, "the test is over");
            }
            traffic.check_completions(rank, false);
            CHECK(!network[rank].engine.expects_input());
        }
        CHECK(traffic.is_complete());
    });
    CHECK(failures > 0 || std::getenv("WEFT_TEST_SEED"));
}

TEST(a_peer_that_asks_for_replies_and_takes_none_is_cut_off)
{
    for (const std::size_t size : {std::size_t{0}, snapshot_max, snapshot_max + 1}) {
        Random random{0};
        Network network{random, 2, 1_MiB};
        Node& node = network[0];
        Peer& greedy = node.peers[1];
        node.engine.on_connected(greedy, {.chunk_size = 1_MiB}, node.counters[1]);
        ByteVector memory(size);
        const iovec piece{memory.data(), size};
        Region region{{{&piece, 1}, size}, 0, FI_REMOTE_READ};
        node.regions.add(1, region);

        for (std::uint32_t id = 0; !greedy.has_ended(); ++id) {
            CHECK_LE(greedy.outbox.unsent(), 16_MiB);
            CHECK_LE(node.engine.target().records_in_use(), 1024);
            node.engine.on_bytes(greedy, bytes_of(ReadFrame{{FrameType::read}, {0, size, 1}, id}));
        }
        CHECK_EQ(greedy.error, FI_EIO);
        CHECK_EQ(node.engine.target().records_in_use(), 0);
    }
}

} // namespace
} // namespace weft::sim
