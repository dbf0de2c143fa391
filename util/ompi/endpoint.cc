#include "endpoint.h"

#include <array>

#include "failures.h"

namespace weft::ompi {

int Endpoint::progress() noexcept
{
    std::array<Completion, 32> entries;
    const ssize_t count = fi_cq_read(completions.get(), entries.data(), entries.size());
    if (count > 0)
        finish_all({entries.data(), static_cast<std::size_t>(count)});
    if (!backlog_.is_empty()) [[unlikely]]
        backlog_.retry();
    if (count == -FI_EAVAIL) [[unlikely]]
        return finish_failed();
    return count > 0 ? static_cast<int>(count) : 0;
}

[[gnu::noinline]] void Endpoint::progress_beside(const Completion* other)
{
    if (!other)
        return static_cast<void>(opal_progress());
    const Completion entry =
        *other; // Finishing it may finish the awaited one, whose place this is.
    static_cast<Operation*>(entry.op_context)->finish(entry, 0);
}

[[gnu::noinline]] bool Endpoint::progress_without_failure()
{
    const unsigned before = failures_;
    opal_progress();
    return failures_ == before;
}

[[gnu::noinline]] int Endpoint::finish_failed()
{
    // With a buffer of its own, the text outlasts another thread's read.
    std::array<char, 1024> text;
    fi_cq_err_entry entry{};
    entry.err_data = text.data();
    entry.err_data_size = text.size();
    fi_weft_error details;
    if (weft->cq_readerr(completions.get(), &entry, &details, 0) != 1)
        return 0;

    const bool is_ordinary =
        entry.err == FI_ENOMSG || entry.err == FI_ETRUNC || entry.err == FI_ECANCELED;
    if (!is_ordinary) {
        ++failures_;
        report_failure(details, entry.err_data_size > 0 ? text.data() : details.reason);
    }
    if (entry.op_context)
        static_cast<Operation*>(entry.op_context)
            ->finish({entry.op_context, entry.flags, entry.len, entry.buf, entry.data, entry.tag},
                     entry.err);
    else
        report_lost_message(entry.err);
    // A probe that finds nothing is no reason for a rank to keep a shared core.
    return entry.err == FI_ENOMSG ? 0 : 1;
}

} // namespace weft::ompi
