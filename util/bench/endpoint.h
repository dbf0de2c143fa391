// An RDM endpoint, or a pair of contexts, with one partner. Whatever runs inside a timed loop is
// inline.
#pragma once

#include "arena.h"
#include "domain.h"
#include "transfer.h"

#include <rdma/fi_atomic.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <array>

namespace weft::bench {

// The words of a fetch-and-add. The sum is the partner's, and the others are this side's.
struct Addition {
    std::uint64_t sum;
    std::uint64_t addend;
    std::uint64_t fetched;
};

class Endpoint {
public:
    // If the domain has a scalable endpoint, this is its transmit and receive contexts of that
    // index, and reaches the partner's of the same.
    Endpoint(std::shared_ptr<Domain> domain, const Setup& setup, int index = 0);

    [[nodiscard]] Identity identity() const;
    void connect(const Identity& partner);
    // Until the next call, messages go there.
    void insert_partner(const std::string& address);

    // Sets memory aside for one-sided operations. Both sides carve theirs up alike, so a buffer
    // here stands for the one at the same offset there. It is not the arena, whose pointers a
    // partner must not reach.
    Access expose(std::size_t bytes);
    void import_access(const Access& partner);
    [[nodiscard]] bool can_fetch_add() const;

    // For the calls that have no wrapper here. Only an endpoint with collectives has an event
    // queue.
    [[nodiscard]] fid_ep* handle() const { return ep_.get(); }
    [[nodiscard]] const Domain& domain() const { return *domain_; }
    [[nodiscard]] fid_eq* events() const { return eq_.get(); }
    [[nodiscard]] fi_addr_t partner() const { return partner_; }
    [[nodiscard]] std::string name() const;

    // Repeats `post` until it is accepted.
    void start(Transfer& transfer, const char* action, auto post)
    {
        while (!accepted(post(), action))
            progress();
        transfer.pending = true;
    }

    [[nodiscard]] Arena& arena() { return arena_; }
    [[nodiscard]] Arena& exposed() { return *exposed_; }
    [[nodiscard]] std::size_t max_message_bytes() const { return info_->ep_attr->max_msg_size; }

    // This and try_receive() return false if the provider has no room for it now.
    [[nodiscard]] bool try_send(Transfer& transfer, Tag tag)
    {
        if (transfer.part_count == 1 && transfer.length <= inject_size_)
            return accepted(post_inject(transfer, tag), "send");
        transfer.pending = accepted(post_send(transfer, tag), "send");
        return transfer.pending;
    }

    void send(Transfer& transfer, Tag tag)
    {
        while (!try_send(transfer, tag))
            progress();
    }

    [[nodiscard]] bool try_receive(Transfer& transfer, Tag tag)
    {
        transfer.pending = accepted(post_receive(transfer, tag), "post a receive");
        return transfer.pending;
    }

    void receive(Transfer& transfer, Tag tag)
    {
        while (!try_receive(transfer, tag))
            progress();
    }

    // Completes only when the bytes are in the partner's memory, and so is never injected.
    void put(Transfer& transfer) { start_rma(transfer, fi_writemsg, FI_DELIVERY_COMPLETE, "put"); }
    void get(Transfer& transfer) { start_rma(transfer, fi_readmsg, 0, "get"); }

    void fetch_add(Transfer& transfer, Addition& addition)
    {
        void* desc = exposed_descs_[0];
        start(transfer, "fetch and add", [&] {
            return fi_fetch_atomic(ep_.get(), &addition.addend, 1, desc, &addition.fetched, desc,
                                   partner_, remote_address_of(&addition.sum), partner_key_,
                                   FI_UINT64, FI_SUM, &transfer);
        });
    }

    // Returns at once if the transfer was injected, or never started.
    void await(const Transfer& transfer)
    {
        while (transfer.pending)
            progress();
    }

    void await_received(const Transfer& transfer)
    {
        await(transfer);
        transfer.check_length();
    }

    void progress()
    {
        std::array<fi_cq_tagged_entry, 16> entries;
        const ssize_t count = fi_cq_read(cq_.get(), entries.data(), entries.size());
        if (count < 0 && count != -FI_EAGAIN) [[unlikely]]
            throw_queue_error(count);
        for (ssize_t index = 0; index < count; ++index) {
            auto* transfer = static_cast<Transfer*>(entries[index].op_context);
            transfer->completed_length = entries[index].len;
            transfer->pending = false;
        }
    }

private:
    static bool accepted(ssize_t result, const char* action)
    {
        if (result != 0 && result != -FI_EAGAIN) [[unlikely]]
            throw_error(result, action);
        return result == 0;
    }

    ssize_t post_inject(const Transfer& transfer, Tag tag)
    {
        const void* bytes = transfer.parts[0].iov_base;
        return tagged_ ? fi_tinject(ep_.get(), bytes, transfer.length, partner_, tag)
                       : fi_inject(ep_.get(), bytes, transfer.length, partner_);
    }

    ssize_t post_send(Transfer& transfer, Tag tag)
    {
        const iovec* parts = transfer.parts.data();
        if (transfer.part_count == 2)
            return tagged_ ? fi_tsendv(ep_.get(), parts, descs_.data(), 2, partner_, tag, &transfer)
                           : fi_sendv(ep_.get(), parts, descs_.data(), 2, partner_, &transfer);
        const auto [bytes, length] = *parts;
        return tagged_ ? fi_tsend(ep_.get(), bytes, length, descs_[0], partner_, tag, &transfer)
                       : fi_send(ep_.get(), bytes, length, descs_[0], partner_, &transfer);
    }

    ssize_t post_receive(Transfer& transfer, Tag tag)
    {
        constexpr fi_addr_t anyone = FI_ADDR_UNSPEC;
        const iovec* parts = transfer.parts.data();
        if (transfer.part_count == 2)
            return tagged_ ? fi_trecvv(receiver_, parts, descs_.data(), 2, anyone, tag, ignore_,
                                       &transfer)
                           : fi_recvv(receiver_, parts, descs_.data(), 2, anyone, &transfer);
        const auto [bytes, length] = *parts;
        return tagged_
                   ? fi_trecv(receiver_, bytes, length, descs_[0], anyone, tag, ignore_, &transfer)
                   : fi_recv(receiver_, bytes, length, descs_[0], anyone, &transfer);
    }

    [[nodiscard]] std::uint64_t remote_address_of(const void* exposed) const
    {
        return reinterpret_cast<std::uintptr_t>(exposed) + remote_offset_;
    }

    template <typename Post>
    void start_rma(Transfer& transfer, Post post, std::uint64_t flags, const char* action)
    {
        std::array<fi_rma_iov, 2> remote_iov;
        for (std::size_t part = 0; part < transfer.part_count; ++part) {
            const auto [bytes, length] = transfer.parts[part];
            remote_iov[part] = {remote_address_of(bytes), length, partner_key_};
        }
        const fi_msg_rma request{.msg_iov = transfer.parts.data(),
                                 .desc = exposed_descs_.data(),
                                 .iov_count = transfer.part_count,
                                 .addr = partner_,
                                 .rma_iov = remote_iov.data(),
                                 .rma_iov_count = transfer.part_count,
                                 .context = &transfer,
                                 .data = 0};
        start(transfer, action, [&] { return post(ep_.get(), &request, flags | FI_COMPLETION); });
    }

    void open_endpoint();
    void open_contexts();
    Owned<fid_mr> register_memory(const Arena& arena, std::uint64_t rights, std::uint64_t key);

    [[noreturn]] void throw_queue_error(ssize_t result) const;

    // Each of these must outlive those below it.
    Arena arena_;
    std::unique_ptr<Arena> exposed_;
    std::shared_ptr<Domain> domain_;
    fi_info* info_;
    Owned<fid_cq> cq_;
    Owned<fid_eq> eq_;
    Owned<fid_mr> mr_;
    Owned<fid_mr> exposed_mr_;
    Owned<fid_ep> ep_; // Or the transmit context.
    Owned<fid_ep> receive_context_;

    fid_ep* receiver_ = nullptr; // One of those two.
    int index_;
    std::array<void*, 2> descs_{};
    fi_addr_t partner_ = FI_ADDR_NOTAVAIL;
    std::size_t inject_size_;
    bool tagged_;
    Tag ignore_;

    std::array<void*, 2> exposed_descs_{};
    std::uint64_t partner_key_ = 0;
    std::uint64_t remote_offset_ = 0; // Modulo 2^64.
};

} // namespace weft::bench
