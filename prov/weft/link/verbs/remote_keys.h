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

    // These throw if the peer breaks the protocol.
    void on_windows(const WindowList& list);
    void on_grant(const Grant& grant);
    void on_revocation(std::uint64_t key) { grants_.erase(key); }

    Windows windows_for(RemoteMemory range) const;

    bool has_grants() const { return !grants_.empty(); }
    // Null unless one covers the access, and allows it.
    const Grant* grant_for(const DirectAccess& access) const;

private:
    LoanKey::Epoch epoch_;
    std::unordered_map<std::uint32_t, WindowList> lists_; // by slot
    std::unordered_map<std::uint64_t, Grant> grants_;
};

} // namespace weft::verbs
