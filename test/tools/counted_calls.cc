// The calls whose instructions test/tools/instruction_counts.sh has callgrind count.
#include "support/pair.h"

#include <rdma/fi_tagged.h>

// These do nothing but call the provider. Their names are known to the script.
extern "C" {

[[gnu::noinline]] ssize_t counted_inject(fid_ep* ep, const void* buffer, std::size_t size,
                                         fi_addr_t to, std::uint64_t tag)
{
    return fi_tinject(ep, buffer, size, to, tag);
}

[[gnu::noinline]] ssize_t counted_gather(fid_ep* ep, const iovec* pieces, void** desc,
                                         std::size_t count, fi_addr_t to, std::uint64_t tag,
                                         void* context)
{
    return fi_tsendv(ep, pieces, desc, count, to, tag, context);
}

[[gnu::noinline]] ssize_t counted_post(fid_ep* ep, void* buffer, std::size_t size, void* desc,
                                       fi_addr_t from, std::uint64_t tag, std::uint64_t ignore,
                                       void* context)
{
    return fi_trecv(ep, buffer, size, desc, from, tag, ignore, context);
}

[[gnu::noinline]] ssize_t counted_read(fid_cq* queue, void* entries, std::size_t count)
{
    return fi_cq_read(queue, entries, count);
}

[[gnu::noinline]] void end_of_batch()
{
    asm volatile("");
}

} // extern "C"

namespace weft::test {
namespace {

constexpr int batches = 12;
constexpr std::uint64_t messages_per_batch = 256; // Twice round a ring.

// As under MPI, the receive has an ignore mask, and the read has room for many entries.
void pass_messages(fi_threading threading)
{
    Pair pair{{.threading = threading}};
    pair.check_round_trip();
    for (int batch = 0; batch < batches; ++batch) {
        for (std::uint64_t sent = 0; sent < messages_per_batch; ++sent) {
            std::uint64_t received = UINT64_MAX;
            std::array<fi_cq_tagged_entry, 16> entries{};
            CHECK_EQ(counted_post(pair.b.rx(), &received, sizeof received, nullptr, FI_ADDR_UNSPEC,
                                  sent, 1 << 24, &received),
                     0);
            CHECK_EQ(counted_inject(pair.a.ep(), &sent, sizeof sent, B, sent), 0);
            CHECK_EQ(counted_read(pair.b.receive_cq(), entries.data(), entries.size()), 1);
            CHECK_EQ(received, sent);
        }
        pair.a.poll();
        end_of_batch();
    }
}

// A header of 16 bytes and a payload of 8, with the header as a piece of its own or not.
void pass_pieces(std::size_t count)
{
    Pair pair{{.threading = FI_THREAD_DOMAIN}};
    pair.check_round_trip();
    for (int batch = 0; batch < batches; ++batch) {
        for (std::uint64_t sent = 0; sent < messages_per_batch; ++sent) {
            std::array<std::uint64_t, 3> words{sent, ~sent, sent + 1};
            std::array<std::uint64_t, 3> received{};
            const std::array<iovec, 2> pieces{
                {{words.data(), count == 1 ? 24U : 16U}, {&words[2], 8}}};
            fi_cq_tagged_entry entry{};
            CHECK_EQ(fi_trecv(pair.b.rx(), received.data(), sizeof received, nullptr,
                              FI_ADDR_UNSPEC, 0, 0, nullptr),
                     0);
            CHECK_EQ(counted_gather(pair.a.ep(), pieces.data(), nullptr, count, B, 0, nullptr), 0);
            CHECK_EQ(fi_cq_read(pair.b.receive_cq(), &entry, 1), 1);
            CHECK_EQ(fi_cq_read(pair.a.send_cq(), &entry, 1), 1);
            CHECK(received == words);
        }
        end_of_batch();
    }
}

} // namespace

TEST(one_piece)
{
    pass_pieces(1);
}

TEST(two_pieces)
{
    pass_pieces(2);
}

TEST(domain)
{
    pass_messages(FI_THREAD_DOMAIN);
}

TEST(safe)
{
    pass_messages(FI_THREAD_SAFE);
}

} // namespace weft::test
