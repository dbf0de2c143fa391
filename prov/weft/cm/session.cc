#include "cm/session.h"

namespace weft {

void Session::connect(const Name& listener, const PrivateData& data, Instant deadline)
{
    state_ = State::connecting;
    expected_name_ = listener;
    own_data_ = data;
    deadline_ = deadline;
}

void Session::accept(const Greeting& hello, const PrivateData& data, Instant deadline)
{
    connect(name_of_sender(hello), data, deadline);
    state_ = State::accepting;
    client_ = hello.sender;
}

void Session::on_connected()
{
    if (!is_connecting())
        return;
    // The listener has had the client's data already, with the request.
    events_.on_connected(client_ ? Bytes{} : peers_data_.data());
    state_ = State::connected;
    peers_name_ = expected_name_;
}

void Session::on_ended(int error, const std::string& cause)
{
    if (is_connected()) {
        events_.on_shutdown();
    } else if (is_connecting()) {
        events_.on_failed(error, cause, peers_data_.rejects ? peers_data_.data() : Bytes{});
    }
    state_ = State::over;
}

} // namespace weft
