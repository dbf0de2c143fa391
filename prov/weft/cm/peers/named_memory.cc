#include "cm/peers/named_memory.h"

#include <poll.h>

#include "base/log.h"
#include "base/os/backoff.h"
#include "link/local_socket.h"
#include "link/socket.h"
#include "wire/session_key.h"

namespace weft {
namespace {

PeerKey key_for(std::string_view name)
{
    return load<PeerKey>(credential_of({}, concat("memory ", geteuid(), " ", name)).data());
}

[[noreturn]] void throw_timeout(std::string_view name)
{
    throw Error(ETIMEDOUT, "the processes that have '", printable(name),
                "' open do not answer (FI_WEFT_TIMEOUT); they may be stopped");
}

} // namespace

NamedMemory::NamedMemory(std::string_view name, const std::function<Fd()>& make, Duration timeout)
{
    const Instant deadline = Clock::now() + timeout;
    for (Backoff backoff; !listener_;) {
        if (ask_holders(name, deadline) == Search::absent) {
            file_ = make();
            try {
                listener_ = listen_locally(key_for(name));
            } catch (const Error& error) {
                if (error.code() != EADDRINUSE) // Another process was quicker.
                    throw;
            }
        }
        if (!listener_ && Clock::now() >= deadline)
            throw_timeout(name);
        backoff.pause();
    }
    thread_.emplace(
        "weft-table", [this](const std::stop_token&) { serve_one(); },
        [this] { stopping_.signal(); });
}

NamedMemory::Search NamedMemory::ask_holders(std::string_view name, Instant deadline)
{
    try {
        const Fd socket = connect_locally(key_for(name));
        if (!socket)
            return Search::unsure;
        std::vector<Fd> files;
        for (std::byte byte{}; receive_with_files(socket.get(), {&byte, 1}, files) == 0;) {
            pollfd watched{socket.get(), POLLIN, 0};
            const timespec time_left = time_until(deadline);
            if (ppoll(&watched, 1, &time_left, nullptr) == 0)
                throw_timeout(name);
        }
        if (files.size() != 2)
            throw Error(EPROTO, "something other than weft has the name '", printable(name), "'");
        file_ = std::move(files[0]);
        listener_ = std::move(files[1]);
        return Search::found;
    } catch (const Error& error) {
        if (error.code() == ECONNRESET) // The holder has closed it meanwhile.
            return Search::unsure;
        if (error.code() == ECONNREFUSED)
            return Search::absent;
        throw;
    }
}

void NamedMemory::serve_one() const
{
    std::array<pollfd, 2> watched{{{listener_.get(), POLLIN, 0}, {stopping_.fd(), POLLIN, 0}}};
    poll(watched.data(), watched.size(), -1);
    const Fd client = accept_socket(listener_.get());
    if (!client) {
        if (errno != EAGAIN && errno != ECONNABORTED) // Another holder may have been first.
            throw_errno("share an address vector");
        return;
    }
    try {
        check_same_user(client.get());
        send_with_files(client.get(), bytes_of('m'), std::array{file_.get(), listener_.get()});
    } catch (const Error& error) {
        log::warn(concat("did not share an address vector with a client: ", error.what()));
    }
}

} // namespace weft
