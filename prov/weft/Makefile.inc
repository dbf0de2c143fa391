# Everything below the C boundary, which the tests also link on its own.
noinst_LTLIBRARIES = prov/weft/libcore.la
prov_weft_libcore_la_CXXFLAGS = $(provider_cxxflags)
prov_weft_libcore_la_LIBADD = $(FABRIC_LIBS) $(SODIUM_LIBS) $(HWLOC_LIBS) $(ATOMIC_LIBS)
prov_weft_libcore_la_SOURCES = \
	prov/weft/base/bytes.cc prov/weft/base/bytes.h \
	prov/weft/base/chain_index.h \
	prov/weft/base/configuration.cc prov/weft/base/configuration.h \
	prov/weft/base/counters.h \
	prov/weft/base/error.h \
	prov/weft/base/fi_compat.h \
	prov/weft/base/guarded_set.h \
	prov/weft/base/id_table.h \
	prov/weft/base/list.h \
	prov/weft/base/log.cc prov/weft/base/log.h \
	prov/weft/base/non_movable.h \
	prov/weft/base/parameters.cc prov/weft/base/parameters.h \
	prov/weft/base/pool.h \
	prov/weft/base/process_label.cc prov/weft/base/process_label.h \
	prov/weft/base/published_counters.cc prov/weft/base/published_counters.h \
	prov/weft/base/run_report.cc prov/weft/base/run_report.h \
	prov/weft/base/settings.cc prov/weft/base/settings.h \
	prov/weft/base/sparse_array.h \
	prov/weft/base/text.cc prov/weft/base/text.h \
	prov/weft/base/use.h \
	prov/weft/base/os/background_thread.cc prov/weft/base/os/background_thread.h \
	prov/weft/base/os/backoff.h \
	prov/weft/base/os/clock.h \
	prov/weft/base/os/descriptor_limit.h \
	prov/weft/base/os/event_fd.h \
	prov/weft/base/os/fd.cc prov/weft/base/os/fd.h \
	prov/weft/base/os/fork_handler.cc prov/weft/base/os/fork_handler.h \
	prov/weft/base/os/heap_usage.h \
	prov/weft/base/os/interfaces.cc prov/weft/base/os/interfaces.h \
	prov/weft/base/os/ip_address.cc prov/weft/base/os/ip_address.h \
	prov/weft/base/os/mapping.cc prov/weft/base/os/mapping.h \
	prov/weft/base/os/netlink.cc prov/weft/base/os/netlink.h \
	prov/weft/base/os/no_cancel.h \
	prov/weft/base/os/poller.h \
	prov/weft/base/os/process_list.h \
	prov/weft/base/os/progress_lock.cc prov/weft/base/os/progress_lock.h \
	prov/weft/base/os/shared_mutex.h \
	prov/weft/base/os/signals_blocked.h \
	prov/weft/base/os/timer_fd.h \
	prov/weft/base/os/topology.cc prov/weft/base/os/topology.h \
	prov/weft/base/os/work_queue.h \
	prov/weft/mem/address_space.cc prov/weft/mem/address_space.h \
	prov/weft/mem/atomics.cc prov/weft/mem/atomics.h \
	prov/weft/mem/cursor.h \
	prov/weft/mem/device/cuda.cc prov/weft/mem/device/cuda.h \
	prov/weft/mem/device/cuda_api.h \
	prov/weft/mem/device/device.cc prov/weft/mem/device/device.h \
	prov/weft/mem/device/device_buffer.cc prov/weft/mem/device/device_buffer.h \
	prov/weft/mem/device/discovery.cc prov/weft/mem/device/discovery.h \
	prov/weft/mem/device/driver.h \
	prov/weft/mem/device/host_mirror.h \
	prov/weft/mem/device/import_cache.cc prov/weft/mem/device/import_cache.h \
	prov/weft/mem/device/pipeline.cc prov/weft/mem/device/pipeline.h \
	prov/weft/mem/device/placement.cc prov/weft/mem/device/placement.h \
	prov/weft/mem/extent.h \
	prov/weft/mem/generic_datatype.h \
	prov/weft/mem/host_locks.cc prov/weft/mem/host_locks.h \
	prov/weft/mem/layout.cc prov/weft/mem/layout.h \
	prov/weft/mem/memory_monitor.cc prov/weft/mem/memory_monitor.h \
	prov/weft/mem/registered_memory.cc prov/weft/mem/registered_memory.h \
	prov/weft/mem/operators.h \
	prov/weft/mem/reductions.cc prov/weft/mem/reductions.h \
	prov/weft/mem/short_floats.h \
	prov/weft/mem/strided_memory.cc prov/weft/mem/strided_memory.h \
	prov/weft/mem/tiles.h \
	prov/weft/wire/bulk_path.h \
	prov/weft/wire/datagram.h \
	prov/weft/wire/direct_path.h \
	prov/weft/wire/drain_rate.h \
	prov/weft/wire/frame.h \
	prov/weft/wire/frame_writer.h \
	prov/weft/wire/handshake.cc prov/weft/wire/handshake.h \
	prov/weft/wire/link_traits.h \
	prov/weft/wire/name.cc prov/weft/wire/name.h \
	prov/weft/wire/outbox.cc prov/weft/wire/outbox.h \
	prov/weft/wire/session_key.cc prov/weft/wire/session_key.h \
	prov/weft/wire/stripe.h \
	prov/weft/wire/stripe_reader.cc prov/weft/wire/stripe_reader.h \
	prov/weft/wire/stripe_writer.cc prov/weft/wire/stripe_writer.h \
	prov/weft/link/wake_socket.cc prov/weft/link/wake_socket.h \
	prov/weft/link/ip_socket.cc prov/weft/link/ip_socket.h \
	prov/weft/link/keepalive.cc prov/weft/link/keepalive.h \
	prov/weft/link/link.cc prov/weft/link/link.h \
	prov/weft/link/link_set.cc prov/weft/link/link_set.h \
	prov/weft/link/local_socket.cc prov/weft/link/local_socket.h \
	prov/weft/link/path_manager.cc prov/weft/link/path_manager.h \
	prov/weft/link/socket.cc prov/weft/link/socket.h \
	prov/weft/link/self/link.cc prov/weft/link/self/link.h \
	prov/weft/link/shm/channel.cc prov/weft/link/shm/channel.h \
	prov/weft/link/shm/copier.cc prov/weft/link/shm/copier.h \
	prov/weft/link/shm/copy_chooser.cc prov/weft/link/shm/copy_chooser.h \
	prov/weft/link/shm/copy_cost.h \
	prov/weft/link/shm/device_ipc.cc prov/weft/link/shm/device_ipc.h \
	prov/weft/link/shm/layout.h \
	prov/weft/link/shm/link.cc prov/weft/link/shm/link.h \
	prov/weft/link/shm/reader.h \
	prov/weft/link/shm/single_copy.cc prov/weft/link/shm/single_copy.h \
	prov/weft/link/shm/writer.cc prov/weft/link/shm/writer.h \
	prov/weft/link/tcp/failover.cc prov/weft/link/tcp/failover.h \
	prov/weft/link/tcp/link.cc prov/weft/link/tcp/link.h \
	prov/weft/link/tcp/multipath.h \
	prov/weft/link/tcp/socket.cc \
	prov/weft/link/tcp/socket_quota.h \
	prov/weft/link/tcp/socket_set.cc prov/weft/link/tcp/socket_set.h \
	prov/weft/link/tcp/striped_input.cc prov/weft/link/tcp/striped_input.h \
	prov/weft/link/tcp/striped_output.cc prov/weft/link/tcp/striped_output.h \
	prov/weft/link/tcp/subflow.cc prov/weft/link/tcp/subflow.h \
	prov/weft/link/udp/link.cc prov/weft/link/udp/link.h \
	prov/weft/engine/bulk/fetcher.cc prov/weft/engine/bulk/fetcher.h \
	prov/weft/engine/bulk/lender.cc prov/weft/engine/bulk/lender.h \
	prov/weft/engine/bulk/records.h \
	prov/weft/engine/collective_layer.h \
	prov/weft/engine/completions.cc prov/weft/engine/completions.h \
	prov/weft/engine/counter_value.h \
	prov/weft/engine/dispatcher.cc prov/weft/engine/dispatcher.h \
	prov/weft/engine/engine.cc prov/weft/engine/engine.h \
	prov/weft/engine/engine_parser.cc \
	prov/weft/engine/engine_short_path.h \
	prov/weft/engine/error_details.h \
	prov/weft/engine/operations.h \
	prov/weft/engine/peer.h \
	prov/weft/engine/pending_op.h \
	prov/weft/engine/ready_list.h \
	prov/weft/engine/reporter.cc prov/weft/engine/reporter.h \
	prov/weft/engine/msg/backlog.cc prov/weft/engine/msg/backlog.h \
	prov/weft/engine/msg/budget.cc prov/weft/engine/msg/budget.h \
	prov/weft/engine/msg/keyed_queues.h \
	prov/weft/engine/msg/matcher.cc prov/weft/engine/msg/matcher.h \
	prov/weft/engine/msg/receiver.cc prov/weft/engine/msg/receiver.h \
	prov/weft/engine/msg/receiver_backlog.cc \
	prov/weft/engine/msg/receiver_completion.cc \
	prov/weft/engine/msg/receiver_order.cc \
	prov/weft/engine/msg/receiver_rendezvous.cc \
	prov/weft/engine/msg/sender.cc prov/weft/engine/msg/sender.h \
	prov/weft/engine/msg/sender_rendezvous.cc \
	prov/weft/engine/msg/spare_storage.h \
	prov/weft/engine/msg/windows.h \
	prov/weft/engine/rma/initiator.cc prov/weft/engine/rma/initiator.h \
	prov/weft/engine/rma/operations.h \
	prov/weft/engine/rma/regions.h \
	prov/weft/engine/rma/target.cc prov/weft/engine/rma/target.h \
	prov/weft/engine/rma/target_short_path.h \
	prov/weft/coll/agreement.cc prov/weft/coll/agreement.h \
	prov/weft/coll/algorithms.cc prov/weft/coll/algorithms.h \
	prov/weft/coll/args.h \
	prov/weft/coll/blockwise.cc \
	prov/weft/coll/buffer.h \
	prov/weft/coll/collectives.cc prov/weft/coll/collectives.h \
	prov/weft/coll/datatypes.h \
	prov/weft/coll/group.cc prov/weft/coll/group.h \
	prov/weft/coll/join.h \
	prov/weft/coll/messenger.cc prov/weft/coll/messenger.h \
	prov/weft/coll/pipelined.cc \
	prov/weft/coll/request.h \
	prov/weft/coll/round.h \
	prov/weft/coll/schedule.cc prov/weft/coll/schedule.h \
	prov/weft/coll/signature.cc prov/weft/coll/signature.h \
	prov/weft/coll/tags.h \
	prov/weft/coll/task.h \
	prov/weft/coll/topology.cc prov/weft/coll/topology.h

# The verbs link, and all that needs rdma-core.
noinst_LTLIBRARIES += prov/weft/libverbs.la
prov_weft_libverbs_la_CXXFLAGS = $(provider_cxxflags) $(VERBS_CFLAGS)
prov_weft_libverbs_la_LIBADD = $(VERBS_LIBS)
prov_weft_libverbs_la_SOURCES = prov/weft/link/verbs/adapter.h prov/weft/link/verbs/link.h
if HAVE_VERBS
prov_weft_libverbs_la_SOURCES += \
	prov/weft/link/verbs/adapter.cc \
	prov/weft/link/verbs/buffers.cc prov/weft/link/verbs/buffers.h \
	prov/weft/link/verbs/control_page.cc prov/weft/link/verbs/control_page.h \
	prov/weft/link/verbs/credits.h \
	prov/weft/link/verbs/handles.cc prov/weft/link/verbs/handles.h \
	prov/weft/link/verbs/link.cc \
	prov/weft/link/verbs/one_sided/direct_accesses.cc \
	prov/weft/link/verbs/one_sided/direct_accesses.h \
	prov/weft/link/verbs/one_sided/grants.cc \
	prov/weft/link/verbs/one_sided/grants.h \
	prov/weft/link/verbs/one_sided/loans.cc \
	prov/weft/link/verbs/one_sided/loans.h \
	prov/weft/link/verbs/one_sided/mr_cache.cc \
	prov/weft/link/verbs/one_sided/mr_cache.h \
	prov/weft/link/verbs/one_sided/pinned_regions.cc \
	prov/weft/link/verbs/one_sided/pinned_regions.h \
	prov/weft/link/verbs/one_sided/range_reads.cc \
	prov/weft/link/verbs/one_sided/range_reads.h \
	prov/weft/link/verbs/one_sided/rdma_op.cc \
	prov/weft/link/verbs/one_sided/rdma_op.h \
	prov/weft/link/verbs/one_sided/rdma_paths.cc \
	prov/weft/link/verbs/one_sided/rdma_paths.h \
	prov/weft/link/verbs/one_sided/remote_keys.cc \
	prov/weft/link/verbs/one_sided/remote_keys.h \
	prov/weft/link/verbs/packet_sender.cc prov/weft/link/verbs/packet_sender.h \
	prov/weft/link/verbs/packets.h \
	prov/weft/link/verbs/protection_domain.cc prov/weft/link/verbs/protection_domain.h \
	prov/weft/link/verbs/queue_pair.cc prov/weft/link/verbs/queue_pair.h \
	prov/weft/link/verbs/queue_pair_batch.cc \
	prov/weft/link/verbs/queue_pair_set.cc prov/weft/link/verbs/queue_pair_set.h \
	prov/weft/link/verbs/rail.cc prov/weft/link/verbs/rail.h \
	prov/weft/link/verbs/rc_connection.cc prov/weft/link/verbs/rc_connection.h \
	prov/weft/link/verbs/rdma_cm.cc prov/weft/link/verbs/rdma_cm.h \
	prov/weft/link/verbs/receive_queue.cc prov/weft/link/verbs/receive_queue.h \
	prov/weft/link/verbs/wireup.cc prov/weft/link/verbs/wireup.h
else
prov_weft_libverbs_la_SOURCES += prov/weft/link/verbs/absent.cc
endif

# The rest of the plugin but its list of links, so that a test can build one with another list.
noinst_LTLIBRARIES += prov/weft/libapi.la
prov_weft_libapi_la_CXXFLAGS = $(provider_cxxflags)
prov_weft_libapi_la_LIBADD = prov/weft/libverbs.la prov/weft/libcore.la
prov_weft_libapi_la_SOURCES = \
	prov/weft/cm/acceptor.cc prov/weft/cm/acceptor.h \
	prov/weft/cm/active_handshake.cc prov/weft/cm/active_handshake.h \
	prov/weft/cm/connect_race.cc prov/weft/cm/connect_race.h \
	prov/weft/cm/connection_manager.cc prov/weft/cm/connection_manager.h \
	prov/weft/cm/endpoint_config.h \
	prov/weft/cm/endpoint_peers.cc prov/weft/cm/endpoint_peers.h \
	prov/weft/cm/forwarding.h \
	prov/weft/cm/handshake_socket.h \
	prov/weft/cm/identity.cc prov/weft/cm/identity.h \
	prov/weft/cm/incoming_handshake.cc prov/weft/cm/incoming_handshake.h \
	prov/weft/cm/join_handshake.cc prov/weft/cm/join_handshake.h \
	prov/weft/cm/link_choice.cc prov/weft/cm/link_choice.h \
	prov/weft/cm/listener.cc prov/weft/cm/listener.h \
	prov/weft/cm/msg_session.h \
	prov/weft/cm/passive_handshake.cc prov/weft/cm/passive_handshake.h \
	prov/weft/cm/resume_state.h \
	prov/weft/cm/peers/address_cache.h \
	prov/weft/cm/peers/address_format.cc prov/weft/cm/peers/address_format.h \
	prov/weft/cm/peers/address_store.cc prov/weft/cm/peers/address_store.h \
	prov/weft/cm/peers/address_table.cc prov/weft/cm/peers/address_table.h \
	prov/weft/cm/peers/named_memory.cc prov/weft/cm/peers/named_memory.h \
	prov/weft/cm/peers/peer_connection.h \
	prov/weft/cm/peers/peer_table.cc prov/weft/cm/peers/peer_table.h \
	prov/weft/worker/alarm.h \
	prov/weft/worker/background_progress.cc prov/weft/worker/background_progress.h \
	prov/weft/worker/backlog_review.cc prov/weft/worker/backlog_review.h \
	prov/weft/worker/bindings.h \
	prov/weft/worker/data_path.cc prov/weft/worker/data_path.h \
	prov/weft/worker/datagram_path.cc prov/weft/worker/datagram_path.h \
	prov/weft/worker/exit_flush.cc prov/weft/worker/exit_flush.h \
	prov/weft/worker/idleness.h \
	prov/weft/worker/interruptible_wait.h \
	prov/weft/worker/peer_sink.h \
	prov/weft/worker/poll_set.cc prov/weft/worker/poll_set.h \
	prov/weft/worker/progress_domain.cc prov/weft/worker/progress_domain.h \
	prov/weft/worker/progress_thread.cc prov/weft/worker/progress_thread.h \
	prov/weft/worker/queue_listing.cc prov/weft/worker/queue_listing.h \
	prov/weft/worker/reminders.cc prov/weft/worker/reminders.h \
	prov/weft/worker/shared_receives.cc prov/weft/worker/shared_receives.h \
	prov/weft/worker/spin_backoff.h \
	prov/weft/worker/triggers.cc prov/weft/worker/triggers.h \
	prov/weft/worker/wait_object.cc prov/weft/worker/wait_object.h \
	prov/weft/worker/waker.cc prov/weft/worker/waker.h \
	prov/weft/worker/worker.cc prov/weft/worker/worker.h \
	prov/weft/api/adapters.cc prov/weft/api/adapters.h \
	prov/weft/api/attributes.cc prov/weft/api/attributes.h \
	prov/weft/api/descriptor.h \
	prov/weft/api/domain.h \
	prov/weft/api/domain_ops.cc prov/weft/api/domain_ops.h \
	prov/weft/api/entry.cc prov/weft/api/entry.h \
	prov/weft/api/fabric.h \
	prov/weft/api/getinfo.cc prov/weft/api/getinfo.h \
	prov/weft/api/memory_region.cc prov/weft/api/memory_region.h \
	prov/weft/api/mpi_library.cc prov/weft/api/mpi_library.h \
	prov/weft/api/object.h \
	prov/weft/api/provider.cc \
	prov/weft/api/av/address_range.h \
	prov/weft/api/av/address_set.h \
	prov/weft/api/av/address_vector.cc prov/weft/api/av/address_vector.h \
	prov/weft/api/cq/completion_queue.cc prov/weft/api/cq/completion_queue.h \
	prov/weft/api/cq/event_counter.cc prov/weft/api/cq/event_counter.h \
	prov/weft/api/cq/event_queue.cc prov/weft/api/cq/event_queue.h \
	prov/weft/api/ep/configure.cc prov/weft/api/ep/configure.h \
	prov/weft/api/ep/connected_endpoint.cc prov/weft/api/ep/connected_endpoint.h \
	prov/weft/api/ep/connection_request.h \
	prov/weft/api/ep/endpoint.cc prov/weft/api/ep/endpoint.h \
	prov/weft/api/ep/known_handle.h \
	prov/weft/api/ep/membership.cc prov/weft/api/ep/membership.h \
	prov/weft/api/ep/ordinary_endpoint.cc prov/weft/api/ep/ordinary_endpoint.h \
	prov/weft/api/ep/passive_endpoint.cc prov/weft/api/ep/passive_endpoint.h \
	prov/weft/api/ep/scalable_endpoint.cc prov/weft/api/ep/scalable_endpoint.h \
	prov/weft/api/ep/shared_contexts.h \
	prov/weft/api/ext/extension.cc \
	prov/weft/api/ext/layout_handle.h \
	prov/weft/api/ext/survey.cc prov/weft/api/ext/survey.h \
	prov/weft/api/ops/collective_calls.cc prov/weft/api/ops/collective_calls.h \
	prov/weft/api/ops/deferred_work.cc prov/weft/api/ops/deferred_work.h \
	prov/weft/api/ops/device_buffers.cc prov/weft/api/ops/device_buffers.h \
	prov/weft/api/ops/iov_list.h \
	prov/weft/api/ops/messages.cc prov/weft/api/ops/messages.h \
	prov/weft/api/ops/rma.cc prov/weft/api/ops/rma.h \
	prov/weft/api/ops/rma_call.h \
	prov/weft/api/ops/short_path.h \
	prov/weft/api/ops/tables.h

plugindir = $(libdir)/libfabric
plugin_LTLIBRARIES = prov/weft/libweft-fi.la
prov_weft_libweft_fi_la_SOURCES = prov/weft/link/registry.cc
prov_weft_libweft_fi_la_CXXFLAGS = $(provider_cxxflags)
prov_weft_libweft_fi_la_LIBADD = prov/weft/libapi.la
prov_weft_libweft_fi_la_LDFLAGS = $(plugin_ldflags)
EXTRA_prov_weft_libweft_fi_la_DEPENDENCIES = prov/weft/exports.map

# nodelete: libfabric closes the plugin at exit, while other threads may still be running in it.
plugin_ldflags = -module -avoid-version -shared -Wl,-z,nodelete \
	-Wl,--version-script=$(srcdir)/prov/weft/exports.map

# Packing pairs of scalar stores into vectors makes the short paths longer, and stalls later loads.
provider_cxxflags = $(AM_CXXFLAGS) $(SODIUM_CFLAGS) $(HWLOC_CFLAGS) -fvisibility=hidden \
	-fvisibility-inlines-hidden -fno-tree-slp-vectorize
EXTRA_DIST += prov/weft/exports.map
