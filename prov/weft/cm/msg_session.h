// The life of a connected endpoint's one connection, and the events that tell of it.
#pragma once

#include "base/os/clock.h"
#include "wire/handshake.h"

namespace weft {

// Every call needs the endpoint's progress lock.
class MsgSession {
public:
    class Events {
    public:
        virtual void on_connected(Bytes private_data) = 0;
        virtual void on_shutdown() = 0;
        virtual void on_failed(int error, const std::string& cause, Bytes private_data) = 0;

    protected:
        ~Events() = default;
    };

    explicit MsgSession(Events& events) : events_(events) {}

    bool is_new() const { return state_ == State::fresh; }
    bool is_connected() const { return state_ == State::connected; }
    bool is_connecting() const { return state_ == State::connecting || state_ == State::accepting; }
    // Empty until it has been connected.
    const std::optional<Name>& peers_name() const { return peers_name_; }

    // Each starts the wait for the connection, and gives the `data` for the peer.
    void connect(const Name& listener, const PrivateData& data, Instant deadline)
    {
        state_ = State::connecting;
        expected_name_ = listener;
        own_data_ = data;
        deadline_ = deadline;
    }
    void accept(const Greeting& hello, const PrivateData& data, Instant deadline)
    {
        connect(name_of_sender(hello), data, deadline);
        state_ = State::accepting;
        client_ = hello.sender;
    }
    Instant deadline() const { return is_connecting() ? deadline_ : never; }
    const PrivateData& own_data() const { return own_data_; }
    // For a hello that resumes nothing.
    bool expects(const Greeting& hello) const { return client_ == hello.sender; }

    // Private data precedes the outcome that it belongs to.
    void on_data(const PrivateData& data) { peers_data_ = data; }
    void on_connected()
    {
        if (!is_connecting())
            return;
        // The listener has had the client's data already, with the request.
        events_.on_connected(client_ ? Bytes{} : peers_data_.data());
        state_ = State::connected;
        peers_name_ = expected_name_;
    }
    void on_ended(int error, const std::string& cause)
    {
        if (is_connected()) {
            events_.on_shutdown();
        } else if (is_connecting()) {
            events_.on_failed(error, cause, peers_data_.rejects ? peers_data_.data() : Bytes{});
        }
        state_ = State::over;
    }

    // For fi_shutdown, which then reports the end itself, and for fi_close.
    void fall_silent() { state_ = State::over; }

private:
    enum class State { fresh, connecting, accepting, connected, over };

    Events& events_;
    State state_ = State::fresh;
    Instant deadline_;
    std::optional<PeerKey> client_;
    Name expected_name_;
    std::optional<Name> peers_name_;
    PrivateData own_data_;
    PrivateData peers_data_;
};

} // namespace weft
