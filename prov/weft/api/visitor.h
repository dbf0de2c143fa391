// One incoming connection to a transport, until the end of its handshake.
#pragma once

#include "api/dialler.h"
#include "api/interview.h"

namespace weft {

// One that is proven and not dealt with is waiting for the outcome of a dial, or of a call by
// verbs.
class Visitor final : public Interview {
public:
    Visitor(Transport& transport, const Identity& identity, Dialler& dialler, Call call,
            std::function<void()> on_ready)
        : Interview(transport.control_sockets(), identity, std::move(call), std::move(on_ready)),
          transport_(transport), dialler_(dialler)
    {}

private:
    bool proceed() override;
    const Standing& standing() const { return call_.proof->standing; }
    Contact* find_caller() const;
    std::uint64_t latest_ended() const;
    void take_proof();
    bool is_overtaken(const Contact& contact) const;
    bool has_tried_verbs(Contact& contact);
    bool decide();
    void welcome_or_forget(Contact& contact);
    Rails choose_rails(Contact& contact);
    void welcome(Contact& contact);

    Transport& transport_;
    Dialler& dialler_;
    std::uint64_t ended_before_ = 0; // latest_ended() at the time of the challenge
    bool has_called_rails_ = false;
    VerbsAgent::Connection verbs_;
};

} // namespace weft
