// The guest's two soft-RoCE devices, rxe0 on net0 and rxe1 on net1, which a case may break.
#pragma once

#include "fixture.h"

namespace weft::test {

class SoftDevices {
public:
    // Gives weft these interfaces and links. Skips the case anywhere but in the guest.
    explicit SoftDevices(const char* interfaces, const char* links = "verbs,tcp");
    SoftDevices(const SoftDevices&) = delete;
    SoftDevices& operator=(const SoftDevices&) = delete;
    ~SoftDevices(); // Mends both, whichever process has cut them.

    // These return once the port has changed its state. TCP goes on, through loopback.
    void cut(std::size_t device) const;
    void mend(std::size_t device) const;

    // By the device's own counter. Both ends of a connection are on it, so this is all its traffic.
    std::uint64_t packets(std::size_t device) const;

    // Skips the case if the command is not installed. Returns what it printed.
    std::string run(const std::string& command) const;

    // Hides the mounts that this process goes on to make from all others.
    void enter_private_mounts() const;

    static constexpr std::size_t count = 2;
    static constexpr std::size_t mtu = 4 * KiB;
};

// In the guest, polls until the first device has answered "receiver not ready" once more.
void await_receiver_not_ready();

} // namespace weft::test
