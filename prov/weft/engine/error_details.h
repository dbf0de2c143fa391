// Which peer or member an error is about. The extension reports it as a fi_weft_error.
#pragma once

#include <rdma/fi_errno.h>
#include <rdma/fi_ext_weft.h>

#include <algorithm>
#include <string_view>
#include <vector>

namespace weft {

// What a positive FI_E* value says about the peer that an operation needed.
constexpr fi_weft_cause cause_of(int code)
{
    switch (code) {
    case FI_ESHUTDOWN:
        return FI_WEFT_CAUSE_CLOSED;
    case FI_ECONNRESET:
        return FI_WEFT_CAUSE_DIED;
    case FI_EHOSTUNREACH:
    case FI_ETIMEDOUT:
        return FI_WEFT_CAUSE_UNREACHABLE;
    case FI_EIO:
        return FI_WEFT_CAUSE_PROTOCOL;
    default:
        return FI_WEFT_CAUSE_OTHER;
    }
}

struct ErrorDetails {
    // `text` is the error's, as the application got it. It may have been cut short.
    fi_weft_error publish(int code, std::string_view text) const
    {
        const char* reason = text.data() + std::min(reason_start, text.size());
        const fi_weft_cause cause = is_mismatch ? FI_WEFT_CAUSE_MISMATCH : cause_of(code);
        fi_weft_error error{cause, rank, address, reason, calls.size(), {}};
        std::copy(calls.begin(), calls.end(), error.calls);
        return error;
    }

    fi_addr_t address = FI_ADDR_NOTAVAIL;
    int rank = -1;
    bool is_mismatch = false;
    std::size_t reason_start = 0;      // in the text, after the words that name the member
    std::vector<fi_weft_call> calls{}; // two that disagree, or none
};

} // namespace weft
