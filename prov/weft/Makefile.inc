# Everything below the C boundary, which the tests also link on its own.
noinst_LTLIBRARIES = prov/weft/libcore.la
prov_weft_libcore_la_CXXFLAGS = $(provider_cxxflags)
prov_weft_libcore_la_LIBADD = $(FABRIC_LIBS) $(SODIUM_LIBS) $(HWLOC_LIBS) $(ATOMIC_LIBS)
prov_weft_libcore_la_SOURCES = \
	prov/weft/base/address_space.cc prov/weft/base/address_space.h \
	prov/weft/base/atomics.cc prov/weft/base/atomics.h \
	prov/weft/base/background_thread.cc prov/weft/base/background_thread.h \
	prov/weft/base/backoff.h \
	prov/weft/base/bell.h \
	prov/weft/base/bytes.cc \
	prov/weft/base/bytes.h \
	prov/weft/base/chain_index.h \
	prov/weft/base/clock.h \
	prov/weft/base/configuration.cc prov/weft/base/configuration.h \
	prov/weft/base/counters.h \
	prov/weft/base/cursor.h \
	prov/weft/base/errands.h \
	prov/weft/base/error.h \
	prov/weft/base/extent.h \
	prov/weft/base/fd.cc prov/weft/base/fd.h \
	prov/weft/base/headroom.cc prov/weft/base/headroom.h \
	prov/weft/base/host_locks.cc prov/weft/base/host_locks.h \
	prov/weft/base/id_table.h \
	prov/weft/base/interfaces.cc prov/weft/base/interfaces.h \
	prov/weft/base/ip_address.cc prov/weft/base/ip_address.h \
	prov/weft/base/layout.cc prov/weft/base/layout.h \
	prov/weft/base/list.h \
	prov/weft/base/log.cc prov/weft/base/log.h \
	prov/weft/base/mapping.cc prov/weft/base/mapping.h \
	prov/weft/base/medium.h \
	prov/weft/base/no_cancel.h \
	prov/weft/base/operators.h \
	prov/weft/base/poller.h \
	prov/weft/base/pool.h \
	prov/weft/base/progress_lock.cc prov/weft/base/progress_lock.h \
	prov/weft/base/published_counters.cc prov/weft/base/published_counters.h \
	prov/weft/base/reductions.cc prov/weft/base/reductions.h \
	prov/weft/base/settings.cc prov/weft/base/settings.h \
	prov/weft/base/short_floats.h \
	prov/weft/base/signals_blocked.h \
	prov/weft/base/sparse_array.h \
	prov/weft/base/strided_memory.cc prov/weft/base/strided_memory.h \
	prov/weft/base/text.cc prov/weft/base/text.h \
	prov/weft/base/topology.cc prov/weft/base/topology.h \
	prov/weft/base/uninherited.cc prov/weft/base/uninherited.h \
	prov/weft/base/unmap_watch.cc prov/weft/base/unmap_watch.h \
	prov/weft/coll/agreement.cc prov/weft/coll/agreement.h \
	prov/weft/coll/algorithms.h \
	prov/weft/coll/blockwise.cc \
	prov/weft/coll/call.h \
	prov/weft/coll/collectives.cc prov/weft/coll/collectives.h \
	prov/weft/coll/group.cc prov/weft/coll/group.h \
	prov/weft/coll/image.cc prov/weft/coll/image.h \
	prov/weft/coll/join.cc prov/weft/coll/join.h \
	prov/weft/coll/lane.cc prov/weft/coll/lane.h \
	prov/weft/coll/lineup.cc prov/weft/coll/lineup.h \
	prov/weft/coll/notice.h \
	prov/weft/coll/operand.cc prov/weft/coll/operand.h \
	prov/weft/coll/operation.cc prov/weft/coll/operation.h \
	prov/weft/coll/patterns.cc prov/weft/coll/patterns.h \
	prov/weft/coll/portion.cc prov/weft/coll/portion.h \
	prov/weft/coll/post.cc prov/weft/coll/post.h \
	prov/weft/coll/roster.cc prov/weft/coll/roster.h \
	prov/weft/coll/scratch.h \
	prov/weft/coll/signature.cc prov/weft/coll/signature.h \
	prov/weft/coll/sliced.cc \
	prov/weft/coll/tags.h \
	prov/weft/coll/task.h \
	prov/weft/engine/accesses.h \
	prov/weft/engine/agenda.h \
	prov/weft/engine/backlog.cc prov/weft/engine/backlog.h \
	prov/weft/engine/budget.cc prov/weft/engine/budget.h \
	prov/weft/engine/completions.cc prov/weft/engine/completions.h \
	prov/weft/engine/dispatcher.cc prov/weft/engine/dispatcher.h \
	prov/weft/engine/engine.cc prov/weft/engine/engine.h \
	prov/weft/engine/initiator.cc prov/weft/engine/initiator.h \
	prov/weft/engine/keyed_queues.h \
	prov/weft/engine/matcher.cc prov/weft/engine/matcher.h \
	prov/weft/engine/operations.h \
	prov/weft/engine/overlay.h \
	prov/weft/engine/parser.cc \
	prov/weft/engine/parser_short_path.h \
	prov/weft/engine/peer.h \
	prov/weft/engine/postponed.cc prov/weft/engine/postponed.h \
	prov/weft/engine/receive_queue.h \
	prov/weft/engine/receive_reporter.cc prov/weft/engine/receive_reporter.h \
	prov/weft/engine/receiver.cc prov/weft/engine/receiver.h \
	prov/weft/engine/receiver_backlog.cc \
	prov/weft/engine/receiver_order.cc \
	prov/weft/engine/receiver_overlay.cc \
	prov/weft/engine/receiver_transfers.cc \
	prov/weft/engine/regions.cc prov/weft/engine/regions.h \
	prov/weft/engine/reporter.cc prov/weft/engine/reporter.h \
	prov/weft/engine/sender.cc prov/weft/engine/sender.h \
	prov/weft/engine/spare_storage.h \
	prov/weft/engine/tally.h \
	prov/weft/engine/target.cc prov/weft/engine/target.h \
	prov/weft/engine/target_short_path.h \
	prov/weft/engine/windows.h \
	prov/weft/link/port.cc prov/weft/link/port.h \
	prov/weft/link/shm/copier.cc prov/weft/link/shm/copier.h \
	prov/weft/link/shm/layout.h \
	prov/weft/link/shm/link.cc prov/weft/link/shm/link.h \
	prov/weft/link/shm/meeting.cc prov/weft/link/shm/meeting.h \
	prov/weft/link/shm/reader.h \
	prov/weft/link/shm/writer.cc prov/weft/link/shm/writer.h \
	prov/weft/link/socket.cc prov/weft/link/socket.h \
	prov/weft/link/tcp/link.cc prov/weft/link/tcp/link.h \
	prov/weft/link/tcp/meeting.cc prov/weft/link/tcp/meeting.h \
	prov/weft/link/tcp/pulse.cc prov/weft/link/tcp/pulse.h \
	prov/weft/link/udp/link.cc prov/weft/link/udp/link.h \
	prov/weft/wire/datagram.h \
	prov/weft/wire/direct_path.h \
	prov/weft/wire/frame.h \
	prov/weft/wire/frame_writer.h \
	prov/weft/wire/handshake.cc prov/weft/wire/handshake.h \
	prov/weft/wire/link_traits.h \
	prov/weft/wire/name.cc prov/weft/wire/name.h \
	prov/weft/wire/outbox.cc prov/weft/wire/outbox.h \
	prov/weft/wire/pact.cc prov/weft/wire/pact.h \
	prov/weft/wire/rails.h \
	prov/weft/wire/sink.h

# The verbs link, and all that needs rdma-core.
noinst_LTLIBRARIES += prov/weft/libverbs.la
prov_weft_libverbs_la_CXXFLAGS = $(provider_cxxflags) $(VERBS_CFLAGS)
prov_weft_libverbs_la_LIBADD = $(VERBS_LIBS)
prov_weft_libverbs_la_SOURCES = prov/weft/link/verbs/adapter.h prov/weft/link/verbs/link.h
if HAVE_VERBS
prov_weft_libverbs_la_SOURCES += \
	prov/weft/link/verbs/adapter.cc \
	prov/weft/link/verbs/braid.cc prov/weft/link/verbs/braid.h \
	prov/weft/link/verbs/buffers.cc prov/weft/link/verbs/buffers.h \
	prov/weft/link/verbs/conduit.cc prov/weft/link/verbs/conduit.h \
	prov/weft/link/verbs/direct_accesses.cc prov/weft/link/verbs/direct_accesses.h \
	prov/weft/link/verbs/handles.cc prov/weft/link/verbs/handles.h \
	prov/weft/link/verbs/haul.cc prov/weft/link/verbs/haul.h \
	prov/weft/link/verbs/inflow.cc prov/weft/link/verbs/inflow.h \
	prov/weft/link/verbs/link.cc \
	prov/weft/link/verbs/outflow.cc prov/weft/link/verbs/outflow.h \
	prov/weft/link/verbs/packets.h \
	prov/weft/link/verbs/pinned_regions.cc prov/weft/link/verbs/pinned_regions.h \
	prov/weft/link/verbs/rail.cc prov/weft/link/verbs/rail.h \
	prov/weft/link/verbs/receive_queue.cc prov/weft/link/verbs/receive_queue.h \
	prov/weft/link/verbs/registrar.cc prov/weft/link/verbs/registrar.h \
	prov/weft/link/verbs/strand.cc prov/weft/link/verbs/strand.h \
	prov/weft/link/verbs/switchboard.cc prov/weft/link/verbs/switchboard.h
else
prov_weft_libverbs_la_SOURCES += prov/weft/link/verbs/absent.cc
endif

plugindir = $(libdir)/libfabric
plugin_LTLIBRARIES = prov/weft/libweft-fi.la
prov_weft_libweft_fi_la_CXXFLAGS = $(provider_cxxflags)
prov_weft_libweft_fi_la_LIBADD = prov/weft/libverbs.la prov/weft/libcore.la
# nodelete: libfabric closes the plugin at exit, while other threads may still be running in it.
prov_weft_libweft_fi_la_LDFLAGS = -module -avoid-version -shared -Wl,-z,nodelete \
	-Wl,--version-script=$(srcdir)/prov/weft/exports.map
EXTRA_prov_weft_libweft_fi_la_DEPENDENCIES = prov/weft/exports.map
prov_weft_libweft_fi_la_SOURCES = \
	prov/weft/api/access_call.cc prov/weft/api/access_call.h \
	prov/weft/api/adapters.cc prov/weft/api/adapters.h \
	prov/weft/api/address_format.cc prov/weft/api/address_format.h \
	prov/weft/api/address_range.cc prov/weft/api/address_range.h \
	prov/weft/api/address_set.cc prov/weft/api/address_set.h \
	prov/weft/api/address_store.cc prov/weft/api/address_store.h \
	prov/weft/api/address_table.cc prov/weft/api/address_table.h \
	prov/weft/api/address_vector.cc prov/weft/api/address_vector.h \
	prov/weft/api/alarm.cc prov/weft/api/alarm.h \
	prov/weft/api/answerer.cc prov/weft/api/answerer.h \
	prov/weft/api/attempt.cc prov/weft/api/attempt.h \
	prov/weft/api/caretaker.cc prov/weft/api/caretaker.h \
	prov/weft/api/collective_arguments.cc prov/weft/api/collective_arguments.h \
	prov/weft/api/collective_calls.cc prov/weft/api/collective_calls.h \
	prov/weft/api/completion_queue.cc prov/weft/api/completion_queue.h \
	prov/weft/api/connected_endpoint.cc prov/weft/api/connected_endpoint.h \
	prov/weft/api/connection_request.cc prov/weft/api/connection_request.h \
	prov/weft/api/connector.cc prov/weft/api/connector.h \
	prov/weft/api/contact.h \
	prov/weft/api/datagram_agent.cc prov/weft/api/datagram_agent.h \
	prov/weft/api/deferred_work.cc prov/weft/api/deferred_work.h \
	prov/weft/api/dial.cc prov/weft/api/dial.h \
	prov/weft/api/dialler.cc prov/weft/api/dialler.h \
	prov/weft/api/directory.cc prov/weft/api/directory.h \
	prov/weft/api/domain.cc prov/weft/api/domain.h \
	prov/weft/api/endpoint.cc prov/weft/api/endpoint.h \
	prov/weft/api/entry.cc prov/weft/api/entry.h \
	prov/weft/api/event_counter.cc prov/weft/api/event_counter.h \
	prov/weft/api/event_queue.cc prov/weft/api/event_queue.h \
	prov/weft/api/exit_flush.cc prov/weft/api/exit_flush.h \
	prov/weft/api/extension.cc \
	prov/weft/api/fabric.cc prov/weft/api/fabric.h \
	prov/weft/api/forwarding.cc prov/weft/api/forwarding.h \
	prov/weft/api/getinfo.cc prov/weft/api/getinfo.h \
	prov/weft/api/handshake_socket.cc prov/weft/api/handshake_socket.h \
	prov/weft/api/history.cc prov/weft/api/history.h \
	prov/weft/api/identity.cc prov/weft/api/identity.h \
	prov/weft/api/idleness.h \
	prov/weft/api/interruptible_wait.h \
	prov/weft/api/interview.cc prov/weft/api/interview.h \
	prov/weft/api/known_handle.cc prov/weft/api/known_handle.h \
	prov/weft/api/layout_handle.cc prov/weft/api/layout_handle.h \
	prov/weft/api/membership.cc prov/weft/api/membership.h \
	prov/weft/api/memory_region.cc prov/weft/api/memory_region.h \
	prov/weft/api/mpi_library.cc prov/weft/api/mpi_library.h \
	prov/weft/api/named_memory.cc prov/weft/api/named_memory.h \
	prov/weft/api/newer.h \
	prov/weft/api/object.h \
	prov/weft/api/offer.cc prov/weft/api/offer.h \
	prov/weft/api/one_sided.cc prov/weft/api/one_sided.h \
	prov/weft/api/options.h \
	prov/weft/api/ordinary_endpoint.cc prov/weft/api/ordinary_endpoint.h \
	prov/weft/api/legacy.h \
	prov/weft/api/parameters.cc prov/weft/api/parameters.h \
	prov/weft/api/passive_endpoint.cc prov/weft/api/passive_endpoint.h \
	prov/weft/api/paths.h \
	prov/weft/api/pieces.h \
	prov/weft/api/provider.cc prov/weft/api/provider.h \
	prov/weft/api/reception.cc prov/weft/api/reception.h \
	prov/weft/api/routes.h \
	prov/weft/api/scalable_endpoint.cc prov/weft/api/scalable_endpoint.h \
	prov/weft/api/session.cc prov/weft/api/session.h \
	prov/weft/api/shared_contexts.cc prov/weft/api/shared_contexts.h \
	prov/weft/api/shared_receives.cc prov/weft/api/shared_receives.h \
	prov/weft/api/site.cc prov/weft/api/site.h \
	prov/weft/api/spin_backoff.h \
	prov/weft/api/stale.cc prov/weft/api/stale.h \
	prov/weft/api/station.cc prov/weft/api/station.h \
	prov/weft/api/station_set.h \
	prov/weft/api/strided_calls.cc prov/weft/api/strided_calls.h \
	prov/weft/api/survey.cc prov/weft/api/survey.h \
	prov/weft/api/tether.cc prov/weft/api/tether.h \
	prov/weft/api/transfers.cc prov/weft/api/transfers.h \
	prov/weft/api/transport.cc prov/weft/api/transport.h \
	prov/weft/api/transport_connections.cc \
	prov/weft/api/triggers.cc prov/weft/api/triggers.h \
	prov/weft/api/verbs_agent.cc prov/weft/api/verbs_agent.h \
	prov/weft/api/visitor.cc prov/weft/api/visitor.h \
	prov/weft/api/wait_object.cc prov/weft/api/wait_object.h \
	prov/weft/api/waiting.cc prov/weft/api/waiting.h \
	prov/weft/api/waker.cc prov/weft/api/waker.h

# Packing pairs of scalar stores into vectors makes the short paths longer, and stalls later loads.
provider_cxxflags = $(AM_CXXFLAGS) $(SODIUM_CFLAGS) $(HWLOC_CFLAGS) -fvisibility=hidden \
	-fvisibility-inlines-hidden -fno-tree-slp-vectorize
EXTRA_DIST += prov/weft/exports.map
