// How the components fail: by an exception inside, and by one of MPI's error classes at the edge.
#pragma once

#include <new>
#include <string_view>

#include "open_mpi.h"

namespace weft::ompi {

struct Error {
    int code; // MPI_ERR_*
};

// Prints a line on stderr, since an error class cannot name a cause.
void tell_user(std::string_view text);

// Tells the user, and throws.
[[noreturn]] void fail(int code, std::string_view text);

// Passes on the failure of a call into Open MPI.
inline void check_mpi(int code)
{
    if (code != MPI_SUCCESS) [[unlikely]]
        throw Error{code};
}

// For an FI_E* value.
int error_class_of(int fabric_error);

template <auto function>
struct EntryPoint;

template <class Result, class... Arguments, Result (*function)(Arguments...)>
struct EntryPoint<function> {
    [[gnu::noinline]] static int call(Arguments... arguments) noexcept
    try {
        if constexpr (std::is_void_v<Result>)
            return function(arguments...), MPI_SUCCESS;
        else
            return function(arguments...);
    } catch (const Error& error) {
        return error.code;
    } catch (const std::bad_alloc&) {
        return MPI_ERR_NO_MEM;
    } catch (const std::exception& error) {
        tell_user(error.what());
        return MPI_ERR_INTERN;
    }
};

// What Open MPI calls. A function that returns nothing succeeds unless it throws.
template <auto function>
inline constexpr auto entry = EntryPoint<function>::call;

} // namespace weft::ompi
