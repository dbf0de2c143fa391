#include "base/log.h"

#include <rdma/providers/fi_log.h>

#include <atomic>
#include <cstdio>

#include "base/no_cancel.h"

namespace weft::log {
namespace {

const fi_provider* attached = nullptr;
std::atomic<std::size_t> last_notice{0};

bool write(fi_log_level level, std::string_view text, Site site)
{
    if (!attached || !fi_log_enabled(attached, level, FI_LOG_CORE))
        return false;
    const NoCancel no_cancel;
    fi_log(attached, level, FI_LOG_CORE, site.function, site.line, "%.*s\n",
           static_cast<int>(text.size()), text.data());
    return true;
}

} // namespace

void attach(const fi_provider& provider)
{
    attached = &provider;
}

void info(std::string_view text, Site site) noexcept
{
    write(FI_LOG_INFO, text, site);
}

void warn(std::string_view text, Site site) noexcept
{
    write(FI_LOG_WARN, text, site);
}

void notice(std::string_view text, Site site) noexcept
{
    const std::size_t digest = std::hash<std::string_view>{}(text);
    if (last_notice.exchange(digest) == digest || write(FI_LOG_WARN, text, site))
        return;
    const NoCancel no_cancel;
    std::fprintf(stderr, "weft: %.*s\n", static_cast<int>(text.size()), text.data());
}

} // namespace weft::log
