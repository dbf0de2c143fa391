// An enabled endpoint with its own address vector, completion queues and operations.
#pragma once

#include "counters_view.h"
#include "device_calls.h"
#include "operation.h"
#include "wait.h"

#include <deque>
#include <map>
#include <optional>

namespace weft::test {

using Name = Bytes;

// Everything about a send or a receive but its buffer and its destination.
struct Envelope {
    std::uint64_t tag = 0;
    std::uint64_t ignore = 0;
    fi_addr_t source = FI_ADDR_UNSPEC;
    std::optional<std::uint64_t> data{}; // Remote CQ data.
    std::uint64_t flags = 0;
    bool silent = false; // Leave out FI_COMPLETION.
    bool tagged = true;
    std::optional<std::uint64_t> seed{}; // For a payload that another process will check.
};

inline constexpr std::uint64_t any_tag = ~std::uint64_t{0}; // As an ignore mask.
inline constexpr Envelope untagged{.tagged = false};

std::uint64_t flags_of(const Envelope& envelope);

// Makes a call until it is accepted, polling after each -FI_EAGAIN.
void post(const std::function<ssize_t()>& call, Where where = {});

// Through fi_sendmsg, fi_recvmsg and their tagged forms, on any handle.
void start_send_through(fid_ep* ep, Op& op, fi_addr_t to, const Envelope& envelope = {},
                        Where where = {});
void start_receive_through(fid_ep* ep, Op& op, const Envelope& envelope = {}, Where where = {});

// What an endpoint has in common with others. These objects must outlive it.
struct Sharing {
    fid_av* av = nullptr;
    fid_cq* cq = nullptr;
    fid_stx* stx = nullptr;
    fid_ep* srx = nullptr;
    fid_ep* scalable = nullptr; // With the vector that is bound to it. The endpoint is then made of
    int index = 0;              // its contexts with this index, on these sides.
    std::uint64_t sides = FI_TRANSMIT | FI_RECV;
};

// WEFT_TEST_ENDPOINT decides what an Endpoint that shares nothing is made of: "scalable" means
// context 0 of a scalable endpoint, and "shared" an endpoint with an stx and an srx of its own.
enum class Build { plain, scalable, shared };
Build chosen_build();
void skip_if_built_as(Build build, std::string_view reason);

// Every context given to it must be an Op. It owns those that it makes, so that no buffer is freed
// under the provider when a check throws.
class Endpoint final : public Polled {
public:
    explicit Endpoint(const Options& options = {});
    explicit Endpoint(std::shared_ptr<const Domain> domain, const Sharing& sharing = {});
    ~Endpoint() override;

    const Domain& domain() const { return *domain_; }
    fid_ep* ep() const { return ep_.get(); }
    fid_ep* rx() const; // What takes receives: ep(), unless that is done by a context.
    fid_av* av() const { return sharing_.av; }
    fid_cq* send_cq() const { return sharing_.cq; }
    fid_cq* receive_cq() const { return receive_cq_ ? receive_cq_.get() : send_cq(); }
    const CountersView& counters() const { return *counters_; }
    fid_cntr* counter(std::uint64_t kind) const { return bound_counters_.at(kind).get(); }

    Name name() const;
    fi_addr_t insert(const Name& name) const;

    // Operations that are not yet started. One thread at a time may make them.
    Op& outgoing(std::size_t size, std::optional<std::uint64_t> seed = {});
    Op& incoming(std::size_t capacity);

    // Through fi_sendmsg, fi_recvmsg and their tagged forms.
    void start_send(Op& op, fi_addr_t to, const Envelope& envelope = {}, Where where = {}) const;
    void start_receive(Op& op, const Envelope& envelope = {}, Where where = {}) const;

    // Both steps at once.
    Op& send(fi_addr_t to, std::size_t size, const Envelope& envelope = {}, Where where = {});
    Op& receive(std::size_t capacity, const Envelope& envelope = {}, Where where = {});

    // Waits until a peek finds such a message.
    void await_unexpected(Envelope envelope = {}, Where where = {});

    // Through fi_tinject. The operation never completes: it only remembers the payload.
    Op& inject(fi_addr_t to, std::size_t size, const Envelope& envelope = {}, Where where = {});

    // Hands each waiting entry to its operation. An entry with no context is a failure, unless a
    // test is waiting for one.
    void poll() override;
    void poll(fid_cq* cq) { take_entries(cq); }

    // The same, through fi_cq_sreadfrom if given a timeout. Returns whether there were any.
    bool take_entries(fid_cq* cq, std::optional<int> timeout_ms = {});

    // Waits for the next entry with no context: a failed inject, or a peer's write with data. Once
    // this has been called, or expect_unowned(), those are kept.
    Completion next_unowned(Where where = {});
    void expect_unowned() { expects_unowned_ = true; }
    std::size_t unowned_count() const { return unowned_.size(); }

    // Closes the endpoint alone: its queues are still polled, and its counters still readable.
    void close();

    // Frees the operations that have completed, in a test that makes many.
    void forget_done();

private:
    void open_contexts_for(Build build);
    void open_handles();
    void bind_and_enable();
    void dispatch(fid_cq* cq, Completion entry);

    std::vector<std::unique_ptr<Op>> ops_;
    std::atomic<std::uint64_t> entries_read_{0};
    bool expects_unowned_ = false;
    std::deque<Completion> unowned_;
    std::shared_ptr<const Domain> domain_;
    std::deque<DeviceCalls> device_calls_;
    Sharing sharing_; // Points to the endpoint's own objects where it was given none.
    Owned<fid_av> av_;
    Owned<fid_cq> send_cq_;
    Owned<fid_cq> receive_cq_; // Null unless the queues are separate.
    std::map<std::uint64_t, std::shared_ptr<fid_cntr>> bound_counters_;
    Owned<fid_ep> scalable_;
    Owned<fid_stx> stx_;
    Owned<fid_ep> srx_;
    Owned<fid_ep> rx_context_;
    Owned<fid_ep> ep_;
    std::unique_ptr<CountersView> counters_;
};

// Inserts each endpoint into every vector, its own too, so that all know the nth as address n.
void introduce(const std::vector<Endpoint*>& endpoints);

// The size of an entry, with FI_CQ_FORMAT_UNSPEC taken as weft's default.
std::size_t entry_size(fi_cq_format format);

} // namespace weft::test
