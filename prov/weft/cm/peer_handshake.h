// One incoming connection to a data path, until the end of its handshake.
#pragma once

#include "cm/dialler.h"
#include "cm/passive_handshake.h"

namespace weft {

// One that is proven and not dealt with is waiting for the outcome of a dial, or of a call by
// verbs.
class PeerHandshake final : public PassiveHandshake {
public:
    PeerHandshake(DataPath& data_path, const Identity& identity, Dialler& dialler,
                  IncomingConnection call, std::function<void()> on_ready)
        : PassiveHandshake(data_path.control_sockets(), identity, std::move(call),
                           std::move(on_ready)),
          data_path_(data_path), dialler_(dialler)
    {}

private:
    bool proceed() override;
    const ResumePoint& resume_point() const { return call_.proof->resume_point; }
    PeerConnection* find_caller() const;
    std::uint64_t latest_ended() const;
    void take_proof();
    bool is_overtaken(const PeerConnection& peer) const;
    bool has_tried_verbs(PeerConnection& peer);
    bool decide();
    void welcome_or_forget(PeerConnection& peer);
    Rails choose_rails(PeerConnection& peer);
    void welcome(PeerConnection& peer);

    DataPath& data_path_;
    Dialler& dialler_;
    std::uint64_t ended_before_ = 0; // latest_ended() at the time of the challenge
    bool has_called_rails_ = false;
    VerbsAgent::Connection verbs_;
};

} // namespace weft
