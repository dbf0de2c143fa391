// One weft endpoint, with the libfabric objects that it needs.
#pragma once

#include "cli/handles.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_ext_weft.h>

#include <array>
#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <string>

namespace weft::runtime {

using Clock = std::chrono::steady_clock;
using Instant = Clock::time_point;
inline constexpr Instant never = Instant::max();

// Spans of more than ten years count as ten.
Instant after(std::chrono::milliseconds span, Instant start = Clock::now());
// As libfabric's waits take it, rounded up.
int milliseconds_until(Instant deadline);

// An endpoint's name admits whoever has it, so it is a secret. It is padded with zeros, since
// the tracker's messages keep their layout from version to version.
using Name = std::array<std::byte, 64>;

struct HostAndPort {
    std::string text() const;

    std::string host; // Empty: every address of this host.
    std::string port;
};

// Throws if a call to libfabric has failed.
void check(long result, std::string_view action);

class Endpoint {
public:
    // Null: on a port of its own choice, and closed to those who lack its name.
    explicit Endpoint(const HostAndPort* listen_at = nullptr);

    Name name() const;
    // Addresses count up from 0. Returns the first.
    fi_addr_t insert(std::span<const Name> names);
    fi_addr_t insert(const HostAndPort& place);
    // Returns 0 once it is connected, FI_EAGAIN until then, or why it cannot be.
    int connect(fi_addr_t address);
    // Whether it is connected through shared memory, as only the same user can be.
    bool shares_memory_with(fi_addr_t address);

    // Joins all who have been inserted. Null at the deadline, or once `should_abort` says so.
    Handle<fid_mc> join(Instant deadline, const std::function<bool()>& should_abort);
    static constexpr std::chrono::milliseconds join_check_interval{10};

    // If so, weft's extension finds out for itself which buffers are on a device.
    bool has_device_memory() const { return has_device_memory_; }

    fid_ep* handle() const { return endpoint_.get(); }
    fid_cq* completions() const { return completions_.get(); }
    const fi_weft_ops& weft() const { return *weft_; }

private:
    Handle<fid_fabric> fabric_;
    Handle<fid_domain> domain_;
    Handle<fid_eq> events_;
    Handle<fid_av> addresses_;
    Handle<fid_cq> completions_;
    Handle<fid_ep> endpoint_;
    fi_weft_ops* weft_ = nullptr;
    bool has_device_memory_ = false;
};

} // namespace weft::runtime
