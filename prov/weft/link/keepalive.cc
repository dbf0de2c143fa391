#include "link/keepalive.h"

#include <linux/tcp.h>
#include <netinet/in.h>

#include <algorithm>
#include <utility>

#include "link/socket.h"

namespace weft {
namespace {

using namespace std::chrono_literals;

// The kernel's limits.
constexpr std::chrono::seconds longest_probe_gap{32767};
constexpr int most_probes = 127;

} // namespace

Duration patience_for(Duration timeout)
{
    // Probes are a second apart at the least.
    return std::max<Duration>(timeout / 3 * 2, 2s);
}

Keepalive::Keepalive(int socket, Duration timeout)
    : socket_(socket), patience_(patience_for(timeout))
{
    start_probes(socket, timeout);
}

void Keepalive::start_probes(int socket, Duration timeout)
{
    const auto idle =
        static_cast<int>(std::min<Duration>(patience_for(timeout) / 2, longest_probe_gap) / 1s);
    set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, idle);
    set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, std::max(idle / 4, 1));
    set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, most_probes);
    set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
}

bool Keepalive::is_suspect(Instant now)
{
    tcp_info info{};
    socklen_t size = sizeof info;
    if (now - last_heard_ < patience_ ||
        getsockopt(socket_, IPPROTO_TCP, TCP_INFO, &info, &size) < 0)
        return false;
    last_heard_ = Clock::now() - 1ms * std::min(info.tcpi_last_ack_recv, info.tcpi_last_data_recv);

    // A path may pass small packets, and so signs of life, while it drops all large ones.
    const bool has_advanced =
        std::exchange(bytes_acknowledged_, info.tcpi_bytes_acked) != info.tcpi_bytes_acked;
    const bool is_resending = info.tcpi_retransmits > 0;
    const bool is_stuck =
        std::exchange(was_resending_, is_resending) && is_resending && !has_advanced;
    return is_stuck || now - last_heard_ >= patience_;
}

} // namespace weft
