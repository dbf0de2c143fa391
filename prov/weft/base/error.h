// How the control path fails. The data path returns codes instead.
#pragma once

#include <cerrno>
#include <stdexcept>

#include "base/text.h"

namespace weft {

class Error : public std::runtime_error {
public:
    // `code` is a positive errno or FI_E* value.
    template <class... Parts>
    explicit Error(int code, const Parts&... parts) : runtime_error(concat(parts...)), code_(code)
    {}

    int code() const { return code_; }

private:
    int code_;
};

// The standard library throws for little but a lack of memory.
inline int code_of(const std::exception& exception)
{
    const auto* error = dynamic_cast<const Error*>(&exception);
    return error ? error->code() : ENOMEM;
}

[[noreturn]] inline void throw_errno(std::string_view attempt)
{
    const int error = errno;
    throw Error(error, "cannot ", attempt, " (", describe_errno(error),
                error == EMFILE ? "; check ulimit -n)" : ")");
}

// Passes on the result of a system call that did not fail.
template <class Result>
Result checked(Result result, std::string_view attempt)
{
    if (result < 0)
        throw_errno(attempt);
    return result;
}

} // namespace weft
