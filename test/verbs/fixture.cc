#include "fixture.h"

#include "support/adapters.h"

#include <netinet/in.h>
#include <rdma/fi_tagged.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

namespace weft::test {
namespace {

Buffer map_between_guards(std::size_t size)
{
    void* area = mmap(nullptr, size + 2 * page_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK_NE(area, MAP_FAILED);
    const Buffer middle{static_cast<std::uint8_t*>(area) + page_size, size};
    map_over(middle);
    return middle;
}

void give_up_root()
{
    constexpr uid_t nobody = 65534;
    find_info(weft_hints().get()); // Loads the plugin while its folder can be read.
    if (setresuid(nobody, nobody, nobody) != 0)
        skip("cannot give up root here");
    // A change of user has cleared both.
    CHECK_EQ(prctl(PR_SET_DUMPABLE, 1), 0);
    CHECK_EQ(prctl(PR_SET_PDEATHSIG, SIGKILL), 0);
}

std::vector<int> tcp_connections()
{
    std::vector<int> sockets = open_descriptors("socket:");
    std::erase_if(sockets, [](int fd) {
        sockaddr_in6 peer{};
        socklen_t size = sizeof peer;
        return fd <= STDERR_FILENO ||
               getpeername(fd, reinterpret_cast<sockaddr*>(&peer), &size) != 0 ||
               (peer.sin6_family != AF_INET && peer.sin6_family != AF_INET6);
    });
    return sockets;
}

} // namespace

void use_verbs(const char* links)
{
    use_adapters();
    setenv("FI_WEFT_LINKS", links, 1);
}

std::uint64_t on_verbs(const Endpoint& endpoint, Counter which)
{
    return endpoint.counters().on(LinkKind::verbs, which);
}

void check_stayed_on_verbs(const Endpoint& endpoint)
{
    CHECK_GT(on_verbs(endpoint, Counter::work_requests), 0);
    CHECK_EQ(endpoint.counters().on(LinkKind::tcp, Counter::writes), 0);
    CHECK_EQ(endpoint.counters().total(Counter::failures), 0);
}

std::uint64_t growth_of(const Endpoint& endpoint, Counter which, const std::function<void()>& body)
{
    const std::uint64_t before = on_verbs(endpoint, which);
    body();
    return on_verbs(endpoint, which) - before;
}

std::size_t moves_to_tcp_in(const std::string& said)
{
    std::size_t count = 0;
    for (std::size_t at = 0; at < said.size(); ++count) {
        const std::string line = said.substr(at, said.find('\n', at) - at);
        CHECK_EQ(line.substr(0, 6), "weft: ");
        CHECK_CONTAINS(line, "goes over tcp, since verbs has failed");
        at += line.size() + 1;
    }
    return count;
}

void await_direct_access(Endpoint& initiator, Place place, Where where)
{
    const auto read_once = [&] { succeeds(read(initiator, place, 1), where); };
    for (int attempt = 0; attempt < 10; ++attempt) {
        if (growth_of(initiator, Counter::direct_accesses, read_once) > 0)
            return;
        settle();
    }
    fail("reads still go through the target's engine", where);
}

void await_first_bytes(ByteView buffer, Where where)
{
    const Bytes untouched = blank(8);
    wait_until([&] { return !std::ranges::equal(buffer.first(8), untouched); }, where);
}

void fill(Buffer buffer, std::uint64_t seed)
{
    std::ranges::copy(pattern(buffer.size(), seed), buffer.begin());
}

VerbsPair::VerbsPair(const Options& options) : Pair{options}
{
    check_stayed_on_verbs(a);
    check_stayed_on_verbs(b);
}

void VerbsPair::send_from(Buffer buffer)
{
    fill(buffer, ++seed_);
    send_as_it_is(buffer);
}

void VerbsPair::send_as_it_is(ByteView buffer)
{
    const Note note{"the buffer is for", "sending"};
    pass(a, buffer, b, buffer_of_b(buffer.size()));
}

void VerbsPair::receive_into(Buffer buffer)
{
    const Note note{"the buffer is for", "receiving"};
    const Buffer source = buffer_of_b(buffer.size());
    fill(source, ++seed_);
    pass(b, source, a, buffer);
}

// New pages are registered once on each rail in use. Only in the guest is their number known.
void VerbsPair::await_all_rails()
{
    constexpr std::uint64_t rails_in_guest = 2;
    const Pages pages{zero_copy_sized};
    for (const auto use : {&VerbsPair::send_from, &VerbsPair::receive_into}) {
        const Stopwatch stopwatch;
        wait_until([&] {
            map_over(pages.bytes);
            const std::uint64_t rails =
                growth_of(a, Counter::registrations, [&] { (this->*use)(pages.bytes); });
            return in_guest() ? rails == rails_in_guest : stopwatch.elapsed() > Seconds{0.5};
        });
    }
}

Buffer VerbsPair::buffer_of_b(std::size_t size)
{
    if (storage_.size() < size)
        storage_.buffer.resize(size);
    return {storage_.data(), size};
}

void VerbsPair::pass(Endpoint& sender, ByteView from, Endpoint& receiver, Buffer to)
{
    constexpr std::uint64_t tag = 0x7061'7373;
    const Bytes expected{from.begin(), from.end()};
    const fi_addr_t peer = &receiver == &a ? A : B;
    Op& send = sender.outgoing(0);
    Op& receive = receiver.incoming(0);
    CHECK_EQ(
        fi_trecv(receiver.ep(), to.data(), to.size(), nullptr, FI_ADDR_UNSPEC, tag, 0, &receive),
        0);
    post(
        [&] { return fi_tsend(sender.ep(), from.data(), from.size(), nullptr, peer, tag, &send); });
    succeeds(send);
    CHECK_EQ(succeeds(receive).len, from.size());
    check_same(to, expected);
}

Pages::Pages(std::size_t size) : bytes{map_between_guards(size)} {}

Pages::~Pages()
{
    munmap(bytes.data() - page_size, bytes.size() + 2 * page_size);
}

void map_over(Buffer buffer, int flags, int file)
{
    CHECK_EQ(mmap(buffer.data(), buffer.size(), PROT_READ | PROT_WRITE, flags | MAP_FIXED, file, 0),
             buffer.data());
}

void unmap_and_map_again(Buffer buffer)
{
    CHECK_EQ(munmap(buffer.data(), buffer.size()), 0);
    CHECK_EQ(mmap(buffer.data(), buffer.size(), PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0),
             buffer.data());
}

std::vector<int> await_tcp_connections(std::size_t count)
{
    std::vector<int> sockets;
    wait_until([&] { return (sockets = tcp_connections()).size() == count; });
    return sockets;
}

std::int64_t pinned_bytes()
{
    constexpr std::string_view field = "VmPin:";
    const std::string status = contents_of("/proc/self/status");
    const std::size_t at = status.find(field);
    CHECK_NE(at, std::string::npos);
    return std::stoll(status.substr(at + field.size())) * std::int64_t{KiB};
}

void limit_locked_memory(std::size_t bytes)
{
    const rlimit limit{bytes, bytes};
    if (setrlimit(RLIMIT_MEMLOCK, &limit) != 0)
        skip("needs a higher `ulimit -l`");
    if (geteuid() == 0)
        give_up_root();
}

} // namespace weft::test
