// This host's RDMA adapters, as sysfs shows them.
#pragma once

#include <cstdint>

namespace weft::test {

// Whether cases that need an adapter are to be added: a port is active, or this is the guest, where
// a missing one is a failure. It may be called before main().
bool adapter_expected();

// Lets weft see the adapters for the rest of the case, by lifting FI_WEFT_IFACE=lo; any other value
// stands. If weft then finds none, the case fails in the guest and is skipped elsewhere.
void use_adapters();

bool adapters_are_iwarp();

// As the kernel has counted them. Only the guest's devices are sure to have such a count.
std::uint64_t packets_sent_by_adapters();

} // namespace weft::test
