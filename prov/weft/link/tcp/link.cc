#include "link/tcp/link.h"

#include "link/tcp/socket_set.h"

namespace weft::tcp {

constinit const LinkType link_type{
    .name = "tcp",
    .reach = "any host",
    .socket = SocketKind::tcp,
    .uses_socket = true,
    .traits = {.is_lossless = false,
               .copy_max = 17_KiB,
               .eager_max = 256_KiB, // Twice this slows hpcc's FFT by a third.
               .chunk_size = 1_MiB,
               .head_max = 256_KiB,
               .late_copy_max = 128_KiB,
               .copies_in_kernel = true},
    .open = [](const LinkContext& context, const Settings&) -> std::unique_ptr<Link> {
        return std::make_unique<SocketSet>(link_type, context);
    }};

} // namespace weft::tcp
