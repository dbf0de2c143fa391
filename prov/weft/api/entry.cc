#include "api/entry.h"

#include "base/error.h"
#include "base/log.h"

namespace weft {

int code_of_exception() noexcept
{
    try {
        throw;
    } catch (const Error& error) {
        log::warn(error.what());
        return -error.code();
    } catch (const std::bad_alloc&) {
        log::warn("out of memory");
        return -FI_ENOMEM;
    } catch (const std::exception& error) {
        log::warn(error.what());
    } catch (...) {
        log::warn("an unknown exception");
    }
    return -FI_EOTHER;
}

} // namespace weft
