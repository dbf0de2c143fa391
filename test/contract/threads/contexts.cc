// Threads on the contexts of one endpoint, and on a shared context. Meant for ThreadSanitizer.
#include "support/scalable.h"
#include "threads.h"

#include <rdma/fi_tagged.h>
#include <sys/mman.h>

#include <csignal>

namespace weft::test {

namespace {

constexpr std::array models_with_free_contexts{FI_THREAD_COMPLETION, FI_THREAD_SAFE};

// A page that holds up the first thread to read it, as one that must come from a slow disk would.
class SlowPage {
public:
    SlowPage()
    {
        CHECK_NE(page_, MAP_FAILED);
        const Bytes contents = pattern(size, seed);
        std::ranges::copy(contents, static_cast<std::uint8_t*>(page_));
        CHECK_EQ(mprotect(page_, size, PROT_NONE), 0);
        is_reached_ = is_released_ = false;
        struct sigaction action {};
        action.sa_handler = hold;
        CHECK_EQ(sigaction(SIGSEGV, &action, &previous_), 0);
    }
    SlowPage(const SlowPage&) = delete;
    SlowPage& operator=(const SlowPage&) = delete;
    ~SlowPage() { munmap(page_, size); }

    const void* data() const { return page_; }
    static bool is_reached() { return is_reached_.load(std::memory_order_relaxed); }

    void release()
    {
        mprotect(page_, size, PROT_READ);
        sigaction(SIGSEGV, &previous_, nullptr);
        is_released_.store(true, std::memory_order_relaxed);
    }

    static constexpr std::size_t size = inject_sized;
    static constexpr std::uint64_t seed = 1;

private:
    static void hold(int)
    {
        is_reached_.store(true, std::memory_order_relaxed);
        while (!is_released_.load(std::memory_order_relaxed))
            sleep_ms(1);
    }

    static inline std::atomic<bool> is_reached_;
    static inline std::atomic<bool> is_released_;
    void* page_ = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct sigaction previous_ {};
};

// Runs the body while another thread is inside an inject that the context makes to itself.
void while_stuck_in(Endpoint& context, fi_addr_t itself, const Body& body)
{
    constexpr Envelope slow{.tag = 99};
    check_delivered(context.send(itself, 8, slow), context.receive(8, slow));
    const Op& receive = context.receive(SlowPage::size, slow);
    context.detach();
    SlowPage page;
    const auto get_stuck = [&] {
        CHECK_EQ(fi_tinject(context.ep(), page.data(), SlowPage::size, itself, slow.tag), 0);
    };
    run_together({get_stuck}, [&] {
        const std::unique_ptr<SlowPage, void (*)(SlowPage*)> releaser{
            &page, [](SlowPage* held) { held->release(); }};
        wait_until(SlowPage::is_reached);
        body();
    });
    context.attach();
    check_received(receive, SlowPage::size, SlowPage::seed);
}

void check_a_stuck_context_holds_up_no_other(fi_threading model, int stuck)
{
    const int urgent = 1 - stuck;
    const Options options{.caps = named_context_caps, .threading = model};
    Scalable a{2, options};
    Scalable b{2, options};
    introduce({&a[0], &b[0]});
    check_delivered(b[stuck].send(context_of(A, stuck), 8), a[stuck].receive(8));
    const Op& huge_receive = a[stuck].receive(16 * MiB);
    Op& huge_send = b[stuck].outgoing(16 * MiB);
    const Window window{a[urgent], context_of(A, urgent), 8};

    while_stuck_in(a[stuck], context_of(A, stuck), [&] {
        b[stuck].start_send(huge_send, context_of(A, stuck));
        for_each_protocol([&](std::size_t size) { // The first of each is a first contact.
            check_delivered(b[urgent].send(context_of(A, urgent), size),
                            a[urgent].receive(size, {.source = B}));
            check_delivered(a[urgent].send(context_of(B, stuck), size), b[stuck].receive(size));
            check_delivered(a[urgent].send(context_of(A, urgent), size), a[urgent].receive(size));
        });
        succeeds(fetch_add(b[urgent], window.at()));
        CHECK(!huge_send.done());
    });
    check_delivered(huge_send, huge_receive);
}

} // namespace

// Each sends to the next context of a peer, and then of its own endpoint, all unconnected at first.
TEST_ON_EACH_LINK(threads_each_drive_a_pair_of_contexts)
{
    constexpr int count = 3;
    for (const fi_threading model : models_with_free_contexts) {
        const Note note{"model", model};
        const Options options{.caps = named_context_caps, .threading = model};
        Scalable a{count, options};
        Scalable b{count, options};
        introduce({&a[0], &b[0]});
        std::vector<Stream> across;
        std::vector<Stream> within;
        std::vector<Body> bodies;
        for (int i = 0; i < count; ++i) {
            const int next = (i + 1) % count;
            const int previous = (i + count - 1) % count;
            across.emplace_back(a[i], b[next], context_of(B, next), 0);
            within.emplace_back(a[i], a[next], context_of(A, next), 0);
            bodies.emplace_back([&, i, previous] {
                a[i].attach();
                b[i].attach();
                exchange(across[i], across[previous]);
                exchange(within[i], within[previous]);
            });
        }
        run_together(bodies);
    }
}

TEST_ON_EACH_LINK(completion_threads_split_the_two_contexts_of_one_index)
{
    const Options options{.caps = named_context_caps, .threading = FI_THREAD_COMPLETION};
    Scalable a{1, options, 0};
    Endpoint& tx = a.open(0, FI_TRANSMIT);
    Endpoint& rx = a.open(0, FI_RECV);
    Endpoint b;
    introduce({&tx, &b});
    const Stream out{tx, b, B, 0};
    const Stream in{b, rx, A, 0};
    const auto drive = [](Endpoint& context, const Stream& stream, auto start, auto await) -> Body {
        return [&context, &stream, start, await] {
            context.attach();
            for (std::size_t i = 0; i < messages_each(); ++i) {
                (stream.*start)(i);
                (stream.*await)(i);
            }
        };
    };
    const auto answer = [&] {
        b.attach();
        exchange(in, out);
    };
    run_together({drive(tx, out, &Stream::send, &Stream::await_sent),
                  drive(rx, in, &Stream::receive, &Stream::await_received), answer});
}

TEST_ON_EACH_LINK(safe_threads_open_and_close_contexts_while_another_is_busy)
{
    Scalable a{3, {.caps = named_context_caps, .threading = FI_THREAD_SAFE}, 1};
    Endpoint b{{.caps = named_context_caps}};
    introduce({&a[0], &b});
    const Stream busy{a[0], b, B, 0};
    const auto cycle = [&](int index) -> Body {
        return [&, index] {
            for (int life = 0; life < 5; ++life) {
                Endpoint context{a.domain(), a.contexts(index)};
                check_delivered(context.send(context_of(A, index), eager_sized),
                                context.receive(eager_sized));
            }
        };
    };
    run_together({cycle(1), cycle(2)}, [&] { exchange(busy, busy); });
}

TEST_ON_EACH_LINK(a_thread_that_is_stuck_inside_one_context_holds_up_no_other)
{
    for (const fi_threading model : models_with_free_contexts) {
        for (const int stuck : {0, 1}) {
            const Note model_note{"model", model};
            const Note context_note{"stuck context", stuck};
            check_a_stuck_context_holds_up_no_other(model, stuck);
        }
    }
}

TEST_ON_EACH_LINK(safe_threads_each_drive_an_endpoint_of_one_srx_and_stx)
{
    const auto domain = std::make_shared<const Domain>(Options{.threading = FI_THREAD_SAFE});
    const Owned<fid_av> av = domain->open_av();
    const Owned<fid_stx> stx = domain->open_stx();
    const Owned<fid_ep> srx = domain->open_srx();
    std::deque<Endpoint> endpoints;
    std::vector<Body> bodies;
    for (std::uint64_t tag = 0; tag < 3; ++tag) {
        Endpoint& member = endpoints.emplace_back(
            domain, Sharing{.av = av.get(), .stx = stx.get(), .srx = srx.get()});
        Endpoint& peer = endpoints.emplace_back();
        const Stream out{member, peer, member.insert(peer.name()), tag};
        const Stream in{peer, member, peer.insert(member.name()), tag};
        bodies.emplace_back([&member, &peer, out, in] {
            member.attach();
            peer.attach();
            exchange(out, out);
            exchange(in, in);
        });
    }
    run_together(bodies);
}

} // namespace weft::test
