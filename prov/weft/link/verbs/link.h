// The verbs link. This and adapter.h name nothing of rdma-core, so that
// a build without it differs only in this folder.
//
// The stream goes as packets, under credits, over one queue pair. A long payload is lent through
// memory windows, and its receiver reads it over all rails. Reads, writes and atomics on a region
// that the peer has granted go straight to the adapter.
//
// Soft-RoCE forgives much that hardware does not, so no test would notice a break of these rules.
// Hardware:
// - frees a send queue's entry only when a later one is signalled. So each queue pair counts its
//   requests, and signals at least every quarter of the queue.
// - makes an entry for every request when a queue pair fails. So all requests on a rail, signalled
//   or not, are bounded by its completion queue.
// - has no attribute for its inline size. So the link asks for less until a queue pair is made, and
//   takes what it got.
// - lets a write pass a read, and keeps no order between queue pairs. So a direct write is held
//   behind reads, and a striped access runs alone.
// - may have only relaxed ordering, under which a write can pass a write. So a read follows each.
// - may be atomic only among its own operations. So the link uses its atomics only where it says
//   that they are atomic with the processors' too.
// - of type 2A destroys no queue pair that has a window. So the windows go first.
// - limits the reads under way. So the two sides agree on the lower of their devices' limits.
// - pauses 655 ms for a receiver that is not ready, by librdmacm's default. Credits make that rare.
//   The link sets 0.64 ms, retries for ever, and never holds a receive buffer while it waits.
// - loses the receive buffers of a queue pair that is destroyed at work. So the link moves it to
//   the error state, awaits its last receive, collects, and only then destroys it. Memory is given
//   back after that.
// - needs a LID, a P_Key and a path record on InfiniBand, and a GID index on RoCE. So the whole
//   path comes from rdma_init_qp_attr.
// - may map a registration by pages of up to 2 GiB, chosen from its real address (mlx4), or know it
//   by that address alone (pvrdma, siw). So the address that peers are given keeps those bits, or
//   all.
// - on iWARP needs remote write access for the sink of a read. So a sink is registered for one
//   transfer, or belongs to one peer.
// - takes a length of 0 for 2 GiB. So an empty packet is posted with no scatter entry.
#pragma once

#include "link/link.h"

namespace weft::verbs {

extern const LinkType link_type;

} // namespace weft::verbs
