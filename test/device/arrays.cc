// Layouts and collectives on a device, against the same references as on the host.
#include "fixture.h"

#include "contract/collectives/members.h"

namespace weft::test {
namespace {

// Memory of a shape, on the device or on the host.
class Array {
public:
    Array(const Endpoint& owner, const Shape& shape, bool is_on_device, ByteView contents = {})
        : layout{open_layout(shape)}, host_{shape}
    {
        if (!contents.empty())
            host_.assign(contents);
        if (is_on_device)
            device_.emplace(host_.storage());
        region_ = open_region(owner.domain(), std::array{iovec{lowest(), host_.storage().size()}});
    }

    std::uint8_t* start() { return lowest() + offset(); }
    std::size_t offset() { return host_.start() - host_.storage().data(); }
    std::uint64_t key() const { return fi_mr_key(region_.get()); }

    void check_holds(ByteView packed, Where where = {})
    {
        if (device_)
            std::ranges::copy(device_->read(), host_.storage().begin());
        host_.check_holds(packed, where);
    }

    Owned<fid_weft_layout> layout;

private:
    std::uint8_t* lowest() { return device_ ? device_->data() : host_.storage().data(); }

    ShapedBytes host_;
    std::optional<DeviceMemory> device_;
    Owned<fid_mr> region_;
};

Shape transposed(std::size_t rows, std::size_t columns)
{
    return {4, {{rows, 4}, {columns, static_cast<std::ptrdiff_t>(4 * rows)}}};
}

} // namespace

TEST_PAIR(random_layouts_on_devices_are_sent_written_and_read, with_devices)
{
    constexpr std::array<std::size_t, 4> sizes{24, 5040, 55'440, 277'200};
    for (std::uint64_t seed = 0; seed < (soaking() ? 300 : 12); ++seed) {
        const Note note{"seed", seed};
        Random random{soak_seed() + seed};
        const std::size_t size = sizes[seed % sizes.size()];
        const Bytes contents = pattern(size, seed);
        const auto array_of = [&](const Endpoint& owner, ByteView bytes = {}) {
            return std::make_unique<Array>(owner, Shape::holding(size, random), random.below(4) > 0,
                                           bytes);
        };
        const auto source = array_of(a, contents);
        const auto received = array_of(b);
        const auto written = array_of(b);
        const auto read_back = array_of(a);

        Op& send = a.outgoing(0);
        Op& receive = b.incoming(0);
        const fi_weft_msg sent{source->start(), source->layout.get(), B, 0, 0, 0, &send};
        const fi_weft_msg wanted{received->start(), received->layout.get(), A, 0, 0, 0, &receive};
        post([&] { return extension().send(a.ep(), &sent, FI_TAGGED); });
        post([&] { return extension().recv(b.rx(), &wanted, FI_TAGGED); });
        succeeds(receive);
        received->check_holds(contents);
        succeeds(send);

        for (const auto& [local, call] : {std::pair{source.get(), extension().write},
                                          std::pair{read_back.get(), extension().read}}) {
            const fi_weft_rma rma{local->start(), local->layout.get(),   B, written->offset(),
                                  written->key(), written->layout.get(), 0, &a.outgoing(0)};
            CHECK_EQ(call(a.ep(), &rma, 0), 0);
            succeeds(*static_cast<Op*>(rma.context));
        }
        written->check_holds(contents);
        read_back->check_holds(contents);
    }
}

TEST(a_tall_or_a_wide_transpose_takes_few_copies)
{
    Pair pair{with_devices};
    for (const Shape& shape : {transposed(4, 4096), transposed(4096, 4)}) {
        Array array{pair.a, shape, true, pattern(shape.size(), 1)};
        const fi_weft_msg msg{array.start(), array.layout.get(), B, 0, 0, 0, &pair.a.outgoing(0)};
        post([&] { return extension().send(pair.a.ep(), &msg, FI_TAGGED); });
        check_received(pair.b.receive(shape.size()), shape.size(), 1);
    }
    if (const auto counts = counts_of_stand_in())
        CHECK_LE(counts->most_queued, 4);
}

TEST_ON_EACH_LINK(random_collectives_mix_device_and_host_buffers)
{
    constexpr std::size_t count = 3;
    Members members{count, with_devices};
    members.join();
    for (std::uint64_t seed = 0; seed < (soaking() ? 500 : 40); ++seed) {
        const Note note{"seed", seed};
        Random random{soak_seed() + seed};
        const auto wanted =
            CollectiveCase::draw(random, count, seed % 8 == 0 ? 300 * KiB : 2 * KiB);
        const std::vector<Bytes> results = wanted.results();
        std::deque<Part> parts;
        for (std::size_t rank = 0; rank < count; ++rank) {
            Part& part = parts.emplace_back(wanted, rank, results[rank], &random);
            part.move_to_device(members[rank], random);
            part.start(members[rank]);
        }
        for (Part& part : parts)
            part.check();
    }
}

TEST(a_collective_takes_pieces_on_the_host_and_on_the_device)
{
    Members members{1, with_devices};
    members.join();
    Member& member = members.front();
    const Bytes whole = pattern(24, 1);
    const Registered first{member.endpoint, ByteView{whole}.first(16)};
    Bytes last{whole.begin() + 16, whole.end()};
    const Registered result{member.endpoint, blank(24)};
    const std::array pieces{fi_ioc{first.data(), 16}, fi_ioc{last.data(), 8}};
    std::array<void*, 3> descriptors{first.descriptor(), nullptr, result.descriptor()};
    fi_ioc all{result.data(), 24};
    Op& op = member.endpoint.outgoing(0);
    const fi_msg_collective msg{pieces.data(),
                                descriptors.data(),
                                2,
                                member.group(),
                                0,
                                FI_ALLREDUCE,
                                FI_UINT8,
                                FI_SUM,
                                &op};
    CHECK_EQ(
        member.ep()->collective->msg(member.ep(), &msg, &all, &descriptors[2], 1, FI_COMPLETION),
        0);
    succeeds(op);
    check_same(result.read(), whole);
}

} // namespace weft::test
