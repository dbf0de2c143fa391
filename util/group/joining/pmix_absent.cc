// Takes the place of pmix.cc where there is no PMIx to build with.
#include "bootstrap.h"

namespace weft::runtime {

std::unique_ptr<Communicator> bootstrap_through_pmix(const GroupOptions&)
{
    throw Error(Cause::unsupported,
                "the launcher offers PMIx, but libweftgroup was built without it; set RANK, "
                "WORLD_SIZE, MASTER_ADDR and MASTER_PORT, or join through an allgather");
}

} // namespace weft::runtime
