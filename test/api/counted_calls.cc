// The calls whose instructions test/jobs/instruction_counts.sh has callgrind count.
#include "support/pair.h"

#include <rdma/fi_tagged.h>

// These do nothing but call the provider. Their names are known to the script.
extern "C" {

[[gnu::noinline]] ssize_t counted_inject(fid_ep* ep, const void* buffer, std::size_t size,
                                         fi_addr_t to, std::uint64_t tag)
{
    return fi_tinject(ep, buffer, size, to, tag);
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

} // namespace

TEST(domain)
{
    pass_messages(FI_THREAD_DOMAIN);
}

TEST(safe)
{
    pass_messages(FI_THREAD_SAFE);
}

} // namespace weft::test
