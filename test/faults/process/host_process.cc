// weft as a guest in the process: its descriptors, limits and libraries.
#include "support/sleeper.h"

#include <fcntl.h>
#include <rdma/fi_cm.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

namespace weft::test {

namespace {

// Puts `replacement` in a descriptor's place, or nothing, for as long as it lives.
class Redirection {
public:
    explicit Redirection(int fd, int replacement = -1)
        : fd_{fd}, saved_{fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)}
    {
        replacement < 0 ? close(fd) : dup2(replacement, fd);
    }
    ~Redirection() { dup2(saved_.get(), fd_); }
    Redirection(const Redirection&) = delete;
    Redirection& operator=(const Redirection&) = delete;

private:
    int fd_;
    Descriptor saved_;
};

class FileSizeLimit {
public:
    explicit FileSizeLimit(rlim_t bytes)
    {
        CHECK_EQ(getrlimit(RLIMIT_FSIZE, &previous_), 0);
        const rlimit limit{bytes, previous_.rlim_max};
        CHECK_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
    }
    ~FileSizeLimit() { setrlimit(RLIMIT_FSIZE, &previous_); }
    FileSizeLimit(const FileSizeLimit&) = delete;
    FileSizeLimit& operator=(const FileSizeLimit&) = delete;

private:
    rlimit previous_{};
};

// An Endpoint insists on a counters page, and that is a file.
struct UncountedEndpoint {
    UncountedEndpoint()
    {
        CHECK_EQ(fi_ep_bind(ep.get(), &av->fid, 0), 0);
        CHECK_EQ(fi_ep_bind(ep.get(), &cq->fid, FI_TRANSMIT | FI_RECV), 0);
        CHECK_EQ(fi_enable(ep.get()), 0);
    }

    void send_to(const Name& name, const Bytes& payload) const
    {
        fi_addr_t peer = FI_ADDR_NOTAVAIL;
        CHECK_EQ(fi_av_insert(av.get(), name.data(), 1, &peer, 0, nullptr), 1);
        CHECK_EQ(fi_send(ep.get(), payload.data(), payload.size(), nullptr, peer, nullptr), 0);
    }

    // Waits for an entry, and returns its text if it is an error.
    std::string next_error() const
    {
        fi_cq_err_entry entry{};
        ssize_t result = 0;
        wait_until([&] { return (result = fi_cq_read(cq.get(), &entry, 1)) != -FI_EAGAIN; });
        if (result == 1)
            return "";
        CHECK_EQ(fi_cq_readerr(cq.get(), &entry, 0), 1);
        return fi_cq_strerror(cq.get(), entry.prov_errno, entry.err_data, nullptr, 0);
    }

    Name name() const
    {
        Name name(FI_NAME_MAX);
        std::size_t size = name.size();
        CHECK_EQ(fi_getname(&ep->fid, name.data(), &size), 0);
        return name;
    }

    const Domain domain{};
    const Owned<fid_av> av = domain.open_av();
    const Owned<fid_cq> cq = domain.open_cq();
    const Owned<fid_ep> ep = domain.open_endpoint();
};

int open_named_vector(const Domain& domain, std::size_t count, Owned<fid_av>& vector)
{
    const std::string name = "manners " + std::to_string(getpid());
    fi_av_attr attributes{};
    attributes.count = count;
    attributes.name = name.c_str();
    fid_av* opened = nullptr;
    const int result = fi_av_open(domain.domain.get(), &attributes, &opened, nullptr);
    vector.reset(opened);
    return result;
}

} // namespace

TEST_ON_EACH_LINK(a_daemons_closed_descriptors_0_to_2_stay_closed)
{
    const std::array closed{Redirection{0}, Redirection{1}, Redirection{2}};
    Pair pair{{.wait_obj = FI_WAIT_FD}};
    pair.check_round_trip();
    CHECK_GT(wait_descriptor(pair.a.send_cq()->fid), STDERR_FILENO);
    std::array<Owned<fid_av>, 2> vectors; // The second gets its descriptors from the first.
    for (Owned<fid_av>& vector : vectors)
        CHECK_EQ(open_named_vector(pair.a.domain(), 0, vector), 0);

    for (const int fd : {0, 1, 2}) {
        const Note note{"descriptor", fd};
        CHECK_EQ(::write(fd, "x", 1) < 0 ? errno : 0, EBADF);
        wait_until([&] { return fcntl(fd, F_GETFD) < 0; });
    }
    pair.check_round_trip();
}

TEST(under_ulimit_f_local_peers_talk_both_ways_over_tcp_and_the_cause_is_told)
{
    const Setting links{"FI_WEFT_LINKS", "shm,tcp"};
    const Bytes payload = pattern(eager_sized, 1);
    Bytes received = blank(eager_sized);
    Endpoint callee;
    Endpoint caller;
    const std::string told = stderr_of([&] {
        const FileSizeLimit limit{64 * KiB};
        const UncountedEndpoint limited;
        const Op& receive = callee.receive(eager_sized, untagged);
        limited.send_to(callee.name(), payload);
        CHECK_EQ(limited.next_error(), "");
        check_received(receive, eager_sized, 1);

        CHECK_EQ(fi_recv(limited.ep.get(), received.data(), received.size(), nullptr,
                         FI_ADDR_UNSPEC, nullptr),
                 0);
        const Op& send =
            caller.send(caller.insert(limited.name()), eager_sized, {.tagged = false, .seed = 2});
        CHECK_EQ(limited.next_error(), "");
        succeeds(send);
        check_pattern(received, 2);
    });
    CHECK_CONTAINS(told, "ulimit -f allows 64 KiB");
    CHECK_EQ(callee.counters().on(LinkKind::tcp, Counter::messages_received), 1);
    CHECK_EQ(caller.counters().on(LinkKind::tcp, Counter::messages_sent), 1);
}

TEST(a_ulimit_f_that_is_lowered_later_sends_new_peers_to_tcp)
{
    const Setting links{"FI_WEFT_LINKS", "shm,tcp"};
    Endpoint sender;
    Endpoint receiver;
    {
        const FileSizeLimit limit{0};
        const Op& receive = receiver.receive(8);
        succeeds(sender.send(sender.insert(receiver.name()), 8, {.seed = 1}));
        check_received(receive, 8, 1);
    }
    CHECK_EQ(sender.counters().on(LinkKind::tcp, Counter::messages_sent), 1);
}

TEST(under_ulimit_f_with_shm_alone_a_send_fails_with_the_cause)
{
    const Setting links{"FI_WEFT_LINKS", "shm"};
    const Bytes payload = pattern(8, 1);
    const Endpoint peer;
    std::string error;
    stderr_of([&] {
        const FileSizeLimit limit{MiB};
        const UncountedEndpoint limited;
        limited.send_to(peer.name(), payload);
        error = limited.next_error();
    });
    CHECK_CONTAINS(error, "ulimit -f allows 1024 KiB");
}

TEST(under_ulimit_f_a_named_vector_opens_if_its_count_fits)
{
    const Endpoint peer;
    const Name name = peer.name();
    const FileSizeLimit limit{MiB};
    Owned<fid_av> vector;
    CHECK_EQ(open_named_vector(peer.domain(), 1'000'000, vector), -EFBIG);
    CHECK_EQ(open_named_vector(peer.domain(), 1000, vector), 0);
    fi_addr_t address = FI_ADDR_NOTAVAIL;
    CHECK_EQ(fi_av_insert(vector.get(), name.data(), 1, &address, 0, nullptr), 1);
}

// Each bad value is another notice, and either signal would end the case.
TEST(a_notice_to_a_full_file_or_a_broken_pipe_raises_no_signal)
{
    const auto provoke_notice = [](int file, const char* bad_value) {
        const Redirection redirection{STDERR_FILENO, file};
        const Setting timeout{"FI_WEFT_TIMEOUT", bad_value};
        CHECK(!find_info(weft_hints().get()));
    };
    std::array<int, 2> ends{};
    CHECK_EQ(pipe(ends.data()), 0);
    close(ends[0]);
    provoke_notice(Descriptor{ends[1]}.get(), "soon");

    const FileSizeLimit limit{0};
    provoke_notice(Descriptor{memfd_create("log", 0)}.get(), "later");
}

} // namespace weft::test
