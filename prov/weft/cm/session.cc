#include "cm/session.h"

namespace weft {

void Session::call(const Name& listener, const PrivateData& note, Instant deadline)
{
    state_ = State::calling;
    expected_name_ = listener;
    own_note_ = note;
    deadline_ = deadline;
}

void Session::answer(const Greeting& hello, const PrivateData& note, Instant deadline)
{
    call(name_of_sender(hello), note, deadline);
    state_ = State::answering;
    caller_ = hello.sender;
}

void Session::on_connected()
{
    if (!is_connecting())
        return;
    // The listener has had the caller's data already, with the request.
    events_.post_connection(FI_CONNECTED, endpoint_, caller_ ? Bytes{} : peers_note_.data());
    state_ = State::connected;
    peers_name_ = expected_name_;
}

void Session::on_ended(int error, const std::string& cause)
{
    if (is_connected()) {
        events_.post_connection(FI_SHUTDOWN, endpoint_);
    } else if (is_connecting()) {
        events_.fail({endpoint_, endpoint_->context, 0}, error, cause,
                     peers_note_.rejects ? peers_note_.data() : Bytes{});
    }
    state_ = State::over;
}

} // namespace weft
