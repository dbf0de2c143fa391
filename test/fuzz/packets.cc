// The verbs link's credits and keys, whose peer sends whatever packets it likes.
#include "fuzz/target.h"
#include "link/verbs/credits.h"
#include "link/verbs/one_sided/remote_keys.h"

namespace weft::fuzz {
namespace {

using namespace verbs;

enum class Move : std::uint8_t { packet, send, read_range, access, count };

constexpr LoanKey::Epoch epoch{std::byte{1}, std::byte{2}, std::byte{3}};

// One end of a queue pair, with as many receive buffers as its window.
class Victim {
public:
    explicit Victim(std::uint32_t peers_window) { credits_.start_with(peers_window); }

    // Returns false if that has ended the connection.
    bool take_packet(PacketHeader header, Bytes body)
    {
        if (!credits_.try_admit(header))
            return false;
        CHECK_GT(posted_, 0);
        --posted_;
        keys_.try_take(header.kind, body);
        credits_.on_read();
        return true;
    }

    void send()
    {
        credits_.widen(credits_.take_demand());
        CHECK_LE(credits_.window(), Credits::largest_window);
        if (credits_.owes_update())
            CHECK(credits_.may_send());
        if (credits_.may_send())
            posted_ += credits_.spend(PacketKind::stream).credits;
        CHECK_LE(posted_, credits_.window());
    }

    void read_range(RemoteMemory range) const
    {
        const RemoteKeys::Windows windows = keys_.windows_for(range);
        CHECK_EQ(windows.count > 0, windows.state == RemoteKeys::Windows::State::bound);
        CHECK_LE(windows.count, most_rails);
        const std::span qps = std::span{windows.qps}.first(windows.count);
        for (const QpId qp : qps) {
            CHECK_LT(qp, most_qps);
            CHECK_EQ(std::ranges::count(qps, qp), 1);
        }
    }

    void access(const Range& range, std::uint8_t kind) const
    {
        DirectAccess access{{}, range, kind % 3 == 0};
        if (kind % 3 == 1)
            access.atomic = DirectAtomic{1, std::nullopt};
        const Grant* grant = keys_.grant_for(access);
        if (!grant)
            return;
        __extension__ using Wide = unsigned __int128;
        CHECK_EQ(grant->key, range.key);
        CHECK_GE(range.address, grant->base);
        CHECK(Wide{range.address} + range.size <= Wide{grant->base} + grant->size);
        CHECK(access.atomic    ? grant->takes_atomics
              : access.is_read ? grant->may_read
                               : grant->may_write);
    }

private:
    Credits credits_{Credits::smallest_window};
    std::uint32_t posted_ = Credits::smallest_window;
    RemoteKeys keys_{epoch};
};

ByteVector packet(PacketKind kind, const auto& body)
{
    return join(Move::packet, PacketHeader{kind, 1, 1}, std::uint16_t{sizeof body}, body,
                Move::send);
}

} // namespace

std::vector<ByteVector> seeds()
{
    constexpr std::uint8_t window = 8;
    const WindowList list{4096, 7, 2, 2, {1, 2}, 0, {}};
    const LoanKey listed{list.serial, LoanKey::listed, epoch};
    const Grant grant{5, 100, 64, 4096, {9}, 1, 1, 1, 1};
    return {join(window, packet(PacketKind::windows, list), Move::read_range, list.address, listed,
                 Move::read_range, list.address, LoanKey{3, 0, epoch}),
            join(window, packet(PacketKind::grant, grant), Move::access, Range{108, 8, grant.key},
                 std::uint8_t{1}, packet(PacketKind::revocation, grant.key),
                 packet(PacketKind::resumption, std::uint64_t{2}))};
}

void try_input(Input input)
{
    try {
        Victim victim{input.take<std::uint8_t>()};
        while (!input.empty()) {
            const auto move = Move(input.take<std::uint8_t>() % static_cast<unsigned>(Move::count));
            if (move == Move::packet) {
                const auto header = input.take<PacketHeader>();
                if (!victim.take_packet(header, input.take_up_to(input.take<std::uint16_t>())))
                    return;
            } else if (move == Move::send) {
                victim.send();
            } else if (move == Move::read_range) {
                victim.read_range(input.take<RemoteMemory>());
            } else {
                const auto range = input.take<Range>();
                victim.access(range, input.take<std::uint8_t>());
            }
        }
    } catch (const Error& error) {
        CHECK(*error.what() != '\0');
    }
}

} // namespace weft::fuzz
