// What one peer has said about the ways into its memory. Nothing in that is trusted.
#pragma once

#include <unordered_map>

#include "link/verbs/packets.h"
#include "wire/direct_path.h"

namespace weft::verbs {

class RemoteKeys {
public:
    // The windows through which one range of a loan can be read.
    struct Windows {
        enum class State { bound, awaited, dead };

        State state;
        std::size_t count = 0;
        std::array<QpId, most_rails> qps{};
        std::array<std::uint32_t, most_rails> keys{};
    };

    explicit RemoteKeys(LoanKey::Epoch epoch) : epoch_(epoch) {}

    // Returns false for a packet that is not about keys. Throws if the peer breaks the protocol.
    bool try_take(PacketKind kind, Bytes body);

    Windows windows_for(RemoteMemory range) const;

    bool has_grants() const { return !grants_.empty(); }
    // Null unless one covers the access, and allows it.
    const Grant* grant_for(const DirectAccess& access) const;
    std::uint64_t revocations() const { return revocations_; }
    // The last suspension that is over.
    std::uint64_t resumed() const { return resumed_; }

private:
    void on_windows(const WindowList& list);
    void on_grant(const Grant& grant);

    LoanKey::Epoch epoch_;
    std::unordered_map<std::uint32_t, WindowList> lists_; // by slot
    std::unordered_map<std::uint64_t, Grant> grants_;
    std::uint64_t revocations_ = 0;
    std::uint64_t resumed_ = 0;
};

} // namespace weft::verbs
