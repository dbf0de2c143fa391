// The bulk path within a host: the kernel copies a payload straight out of its sender's memory.
//
// Whether that is allowed is up to the system, and weft does nothing to change it.
#pragma once

#include <optional>

#include "base/settings.h"
#include "link/shm/copy_chooser.h"
#include "link/shm/layout.h"
#include "wire/bulk_path.h"

namespace weft::shm {

class SingleCopy final : public BulkPath {
public:
    struct Terms {
        pid_t peer; // 0 if it cannot be seen from here
        SingleCopyUse use;
    };

    struct Outcome {
        RangeRead& read;
        bool has_succeeded;
    };

    // `reading` times the copies out of `incoming`.
    SingleCopy(Ring& outgoing, Ring& incoming, const CopyTimer& reading, Terms terms);
    ~SingleCopy() { halt(); }

    RemoteMemory lend(Bytes memory) override;
    void revoke(const RemoteMemory&) override;
    bool prefers_loan(std::size_t size) override;

    std::size_t share_of(std::size_t size, bool are_cores_busy) override;
    // So that a poll does not take long, and short messages get their turn.
    std::size_t largest_read() const override { return 512_KiB; }
    bool try_start(RangeRead& read) override;
    void cancel(RangeRead&) override { due_ = nullptr; }
    void halt() override;

    // Carries out the read that has been started, if there is one.
    std::optional<Outcome> advance();

    // The ring has carried part of a long message to this side, or from it while one was coming.
    void on_ring_read();
    void on_crossing() { crossings_ = crossings_remembered; }
    // A message that need not have been lent may be waiting for the peer.
    void on_peer_absent() { eager_left_ = 1024; }

private:
    static constexpr unsigned crossings_remembered = 4;

    RingCosts ring_costs() const;
    bool copy(const RangeRead& read);
    void advise(bool wants_loans) const;

    LoanBoard& own_board_;
    LoanBoard& peers_board_;
    const CopyTimer& reading_;
    pid_t peer_;
    SingleCopyUse use_;
    bool is_denied_;
    std::uint64_t key_;
    RangeRead* due_ = nullptr;
    CopyChooser chooser_;
    std::uint32_t ring_copies_seen_ = 0;
    unsigned crossings_ = 0;
    unsigned eager_left_ = 0; // messages that are not lent, whatever the peer asks for
};

} // namespace weft::shm
