// One transfer as a test sees it: its buffer, its completion, and the checks on both.
#pragma once

#include "mirror.h"

#include <rdma/fi_eq.h>

#include <atomic>

namespace weft::test {

// An entry of any format, successful or not. Fields that its format lacks are 0.
struct Completion : fi_cq_err_entry {
    fi_addr_t source = FI_ADDR_NOTAVAIL;
    std::string text;        // err_data, which is not kept.
    std::uint64_t place = 0; // How many entries its endpoint gave before it.
    fid_cq* queue = nullptr; // Where it was read.
    Bytes error_data{};      // err_data again, for when it is not text.
};

// Its address is the operation's context.
class Op {
public:
    Op(Bytes buffer, std::uint64_t seed) : buffer{std::move(buffer)}, seed{seed} {}

    std::uint8_t* data() { return buffer.data(); }
    std::size_t size() const { return buffer.size(); }
    bool done() const { return done_.load(std::memory_order_acquire); }

    // Whether a receive's first bytes have landed.
    bool has_begun() const;

    // Fails on an entry after the last. Any thread may call it.
    void on_completion(Completion entry);

    // Makes the context ready for another receive, as a claim needs.
    void reuse(std::size_t capacity);

    // Overwrites a send's buffer, which must by now be the application's again.
    void scribble();

    Bytes buffer;
    std::uint64_t seed;              // Of a send's pattern.
    bool multi_receive = false;      // Entries keep coming until one releases the buffer.
    std::vector<Completion> entries; // Complete once done().
    Mirror mirror{buffer};

private:
    std::atomic<bool> done_{false};
};

// Each of these first waits for the operations that it is given.
const Completion& finishes(const Op& op, Where where = {});
const Completion& succeeds(const Op& op, Where where = {});
const Completion& fails_with(int error, const Op& op, Where where = {});

// The receive holds exactly this message, and nothing was written behind it.
const Completion& check_received(const Op& receive, std::size_t size, std::uint64_t seed,
                                 Where where = {});
const Completion& check_received(const Op& receive, const Op& send, Where where = {});

// The same, and the send has completed too.
const Completion& check_delivered(const Op& send, const Op& receive, Where where = {});

// Settles first.
void check_pending(const Op& op, Where where = {});

} // namespace weft::test
