// The C boundary: what goes into the slots of libfabric's ops tables. No exception crosses it.
#pragma once

#include <rdma/fabric.h>

#include <type_traits>
#include <utility>

#include "base/os/no_cancel.h"

namespace weft {

// For a catch block: logs the exception and returns its negative FI_E* value.
int code_of_exception() noexcept;

template <auto function>
struct Entry;

template <class Result, class... Arguments, Result (*function)(Arguments...)>
struct Entry<function> {
    static Result call(Arguments... arguments) noexcept
    {
        try {
            return function(arguments...);
        } catch (...) {
            if constexpr (std::is_pointer_v<Result>)
                return code_of_exception(), nullptr;
            else
                return code_of_exception();
        }
    }

    static Result call_uncancellable(Arguments... arguments) noexcept
    {
        const NoCancel no_cancel;
        return call(arguments...);
    }
};

template <auto function>
inline constexpr auto entry = Entry<function>::call_uncancellable;

// For the data path, which reaches no cancellation point.
template <auto function>
inline constexpr auto fast_entry = Entry<function>::call;

template <class Result, class... Arguments>
using OpsSlot = Result (*)(Arguments...);

template <auto member, bool is_fast>
struct Method;

template <class Self, class Function, Function Self::*member, bool is_fast>
struct Method<member, is_fast> {
    template <class Result, class Handle, class... Arguments>
    static Result call(Handle handle, Arguments... arguments)
    {
        return (Self::of(handle).*member)(arguments...);
    }

    template <class Result, class... Arguments>
    constexpr operator OpsSlot<Result, Arguments...>() const
    {
        using Call = Entry<call<Result, Arguments...>>;
        return is_fast ? Call::call : Call::call_uncancellable;
    }
};

// The same two for a member function of the object whose handle is the slot's first argument.
template <auto member>
inline constexpr Method<member, false> method;
template <auto member>
inline constexpr Method<member, true> fast_method;

// Fits any slot, and returns `code`. Only an inherited handle has one in a slot that returns text.
template <int code>
struct ErrorStub {
    template <class Result, class... Arguments>
    constexpr operator OpsSlot<Result, Arguments...>() const
    {
        return [](Arguments...) -> Result {
            if constexpr (std::is_pointer_v<Result>)
                return "this handle was inherited through fork";
            else
                return std::is_signed_v<Result> ? code : 0; // or a counter's value
        };
    }
};

// An ops table is its size, and then nothing but calls. This puts `call` in every slot.
template <class Ops>
constexpr Ops ops_of(auto call)
{
    constexpr std::size_t count = (sizeof(Ops) - sizeof(std::size_t)) / sizeof(void (*)());
    return [&]<std::size_t... slots>(std::index_sequence<slots...>)
    {
        return Ops{sizeof(Ops), (static_cast<void>(slots), call)...};
    }
    (std::make_index_sequence<count>{});
}

// libfabric calls most slots without looking, so none may be null.
inline constexpr ErrorStub<-FI_ENOSYS> not_implemented;

// A table that is not_implemented in every slot but those that `fill` sets.
template <class Ops>
constexpr Ops ops_with(auto fill)
{
    Ops ops = ops_of<Ops>(not_implemented);
    fill(ops);
    return ops;
}

} // namespace weft
