// The bulk path within a host: the kernel copies a payload straight out of its sender's memory, or
// a device does (device_ipc.h).
//
// Whether that is allowed is up to the system, and weft does nothing to change it.
#pragma once

#include <vector>

#include "base/settings.h"
#include "link/shm/copy_chooser.h"
#include "link/shm/device_ipc.h"
#include "wire/bulk_path.h"

namespace weft::shm {

class SingleCopy final : public BulkPath {
public:
    struct Terms {
        pid_t peer; // 0 if it cannot be seen from here
        SingleCopyUse use;
        bool leads; // It chooses for both directions while payloads go both ways.
        Poller<WatchedSocket>* control; // null unless devices may copy from each other
    };

    // `reading` times the copies out of `incoming`.
    SingleCopy(Ring& outgoing, Ring& incoming, DeviceIpc::Tables exports, const CopyTimer& reading,
               Terms terms);
    ~SingleCopy() { withdraw(); }

    bool prefers_loan(UserBuffer buffer) override;
    RemoteMemory lend(LoanId, UserBuffer buffer) override;
    RemoteMemory lend_device(DeviceRun run, std::size_t size) override;
    void revoke(LoanId) override;
    bool try_end(LoanId) override;

    std::size_t share_of(std::size_t size, bool are_cores_busy) override;
    std::size_t largest_read() const override { return most_in_a_call; }
    std::size_t largest_device_read() const override { return control_ ? most_on_a_device : 0; }
    ReadStart start_read(RangeRead& read) override;
    void cancel(RangeRead& read) override;
    void withdraw() override;

    // Carries out the reads that have been started, and gives `report` each with its success.
    // Returns whether there were any.
    bool advance(auto report)
    {
        if (due_.empty())
            return false;
        const std::size_t successes = copy_all();
        done_.swap(due_);
        due_size_ = 0;
        // A report may cancel the others, or start more.
        for (std::size_t i = 0; i < done_.size(); ++i) {
            if (done_[i])
                report(*std::exchange(done_[i], nullptr), i < successes);
        }
        done_.clear();
        return true;
    }

    // The ring has carried part of a long payload to this side, or from it.
    void on_ring_read();
    void on_ring_written(bool is_one_coming);
    // A message that need not have been lent may be waiting for the peer.
    void on_peer_absent() { eager_left_ = 1024; }

private:
    // A call costs about as much as copying 20 KiB. A longer one would hold up short messages.
    static constexpr std::size_t most_in_a_call = 1_MiB;
    static constexpr std::size_t most_reads = 32;
    // It takes 5 ms across PCIe, and a copy's start still costs little beside it within a device.
    static constexpr std::size_t most_on_a_device = 128_MiB;

    CopyChooser::Conditions conditions_for(std::size_t size);
    void announce_way(std::size_t size, const CopyChooser::Conditions& conditions);
    void on_crossing();
    DeviceIpc* device_ipc();
    std::uint64_t begin_call();
    bool end_call();
    bool copy_on_device(const RangeRead& read);
    std::size_t copy_all();
    std::size_t read_from_peer(std::span<RangeRead* const> reads);
    bool is_still_the_peer(Instant now);

    LoanBoard& own_board_;
    LoanBoard& peers_board_;
    DeviceIpc::Tables exports_;
    Poller<WatchedSocket>* control_;
    std::unique_ptr<DeviceIpc> device_ipc_; // from its first use on
    const CopyTimer& reading_;
    pid_t peer_;
    SingleCopyUse use_;
    bool leads_;
    bool is_denied_;
    bool has_waited_in_vain_ = false; // for the peer to end a copy, so nothing more is lent
    std::uint64_t key_;
    std::vector<RangeRead*> due_;
    std::size_t due_size_ = 0;
    std::vector<RangeRead*> done_; // and not yet reported
    std::uint32_t calls_ = 0;
    Instant identified_at_;
    CopyChooser chooser_;
    std::uint32_t ring_copies_seen_ = 0;
    Instant crossed_at_;
    std::uint64_t choices_ = 0;
    std::uint64_t choices_at_crossing_ = 0;
    std::uint64_t choices_at_send_ = 0; // of a long payload to the peer
    unsigned eager_left_ = 0;           // messages that are not lent, whatever the peer asks for
};

} // namespace weft::shm
