// The life of a connected endpoint's one connection, as its event queue tells it.
#pragma once

#include "api/cq/event_queue.h"
#include "cm/peers/peer_connection.h"

namespace weft {

// Every call needs the endpoint's progress lock.
class Session {
public:
    Session(EventQueue& events, fid_t endpoint) : events_(events), endpoint_(endpoint) {}

    bool is_new() const { return state_ == State::fresh; }
    bool is_connected() const { return state_ == State::connected; }
    bool is_connecting() const { return state_ == State::calling || state_ == State::answering; }
    // Empty until it has been connected.
    const std::optional<Name>& peers_name() const { return peers_name_; }

    // Each starts the wait for the connection, and gives the `note` for the peer.
    void call(const Name& listener, const PrivateData& note, Instant deadline);
    void answer(const Greeting& hello, const PrivateData& note, Instant deadline);
    Instant deadline() const { return is_connecting() ? deadline_ : never; }
    const PrivateData& own_note() const { return own_note_; }
    // For a hello that resumes nothing.
    bool expects(const Greeting& hello) const { return caller_ == hello.sender; }

    // A note precedes the outcome that it belongs to.
    void on_note(const PrivateData& note) { peers_note_ = note; }
    void on_connected();
    void on_ended(int error, const std::string& cause);

    // For fi_shutdown, which then reports the end itself, and for fi_close.
    void fall_silent() { state_ = State::over; }

private:
    enum class State { fresh, calling, answering, connected, over };

    EventQueue& events_;
    fid_t endpoint_;
    State state_ = State::fresh;
    Instant deadline_;
    std::optional<PeerKey> caller_;
    Name expected_name_;
    std::optional<Name> peers_name_;
    PrivateData own_note_;
    PrivateData peers_note_;
};

} // namespace weft
