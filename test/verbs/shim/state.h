// What the parts of the shim share.
#pragma once

#include "shim.h"

#include <dlfcn.h>
#include <netinet/in.h>

#include <atomic>
#include <mutex>

#define SHIM_EXPORT extern "C" [[gnu::visibility("default")]]

// The function that the shim's own of this name hides.
#define SHIM_REAL(library, name)                                                                   \
    ([] {                                                                                          \
        static const auto real =                                                                   \
            reinterpret_cast<decltype(&(name))>(dlsym(dlopen(library, RTLD_NOW), #name));          \
        return real;                                                                               \
    }())
#define REAL_VERB(name) SHIM_REAL("libibverbs.so.1", name)
#define REAL_CM(name) SHIM_REAL("librdmacm.so.1", name)

namespace weft::test::shim {

// A value of 0 leaves the device as it is.
struct Pretence {
    using Value = std::atomic<std::uint32_t>;

    Value no_srq, no_windows, relaxed_only, coherent_atomics, mana, vendor, ece;
    Value address_errors, route_errors, silent_address, no_port_active;
    Value records;
};

Pretence& pretence();

// Guards the record and all other state. No call that can come back into the shim is made under it.
[[nodiscard]] std::unique_lock<std::mutex> lock();
Record& locked_record();

// Its index in the record, if it is there. Needs the lock.
std::optional<std::size_t> find_queue_pair(const ibv_qp* handle);

// The data path goes through a context's table, not through symbols.
void intercept_data_path(ibv_context& context);

// Weft's threads may still call while the process exits, so no state is ever destroyed.
template <class T>
T& lasting()
{
    static T* const value = new T{};
    return *value;
}

[[noreturn]] void give_up(std::string_view why);

} // namespace weft::test::shim
