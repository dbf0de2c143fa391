if HAVE_CMOCKA
# Checks, payloads, references, processes, and the main() of every test program. Calls no libfabric.
check_LTLIBRARIES += test/libsupport.la
test_libsupport_la_SOURCES = \
	test/support/atomic_reference.cc \
	test/support/atomic_reference.h \
	test/support/check.cc \
	test/support/check.h \
	test/support/collective_case.cc \
	test/support/collective_case.h \
	test/support/payload.cc \
	test/support/payload.h \
	test/support/process.cc \
	test/support/process.h \
	test/support/runner.cc \
	test/support/shape.cc \
	test/support/shape.h \
	test/support/usage.cc \
	test/support/usage.h \
	test/support/wait.cc \
	test/support/wait.h
test_libsupport_la_CPPFLAGS = $(CMOCKA_CFLAGS) $(FABRIC_CFLAGS)
test_libsupport_la_LIBADD = $(CMOCKA_LIBS)

# Endpoints, jobs and networks, for tests that go through libfabric's public API.
check_LTLIBRARIES += test/libharness.la
test_libharness_la_SOURCES = \
	test/support/adapters.cc \
	test/support/adapters.h \
	test/support/counters_view.cc \
	test/support/counters_view.h \
	test/support/endpoint.cc \
	test/support/endpoint.h \
	test/support/job.cc \
	test/support/job.h \
	test/support/links.cc \
	test/support/links.h \
	test/support/network.cc \
	test/support/network.h \
	test/support/objects.cc \
	test/support/objects.h \
	test/support/operation.cc \
	test/support/operation.h \
	test/support/pair.cc \
	test/support/pair.h \
	test/support/scalable.cc \
	test/support/scalable.h \
	test/support/sleeper.cc \
	test/support/sleeper.h \
	test/support/window.cc \
	test/support/window.h
test_libharness_la_LIBADD = test/libsupport.la $(FABRIC_LIBS)

api_tests = \
	test/contract_test test/objects_test test/process_test test/threads_test test/unloading_test
api_cppflags = $(AM_CPPFLAGS) -I$(srcdir)/test
check_PROGRAMS += $(api_tests)
suite_tests += $(api_tests)

# What an endpoint promises, on every link.
test_contract_test_SOURCES = \
	test/contract/rdm/addressing.cc \
	test/contract/rdm/aliases.cc \
	test/contract/rdm/atomics.cc \
	test/contract/rdm/calls.cc \
	test/contract/rdm/closing.cc \
	test/contract/rdm/counters.cc \
	test/contract/rdm/deferred_work.cc \
	test/contract/rdm/failures.cc \
	test/contract/rdm/flow.cc \
	test/contract/rdm/iovecs.cc \
	test/contract/rdm/levels.cc \
	test/contract/rdm/matching.cc \
	test/contract/rdm/multi_recv.cc \
	test/contract/rdm/ordering.cc \
	test/contract/rdm/peek.cc \
	test/contract/rdm/progress.cc \
	test/contract/rdm/queues.cc \
	test/contract/rdm/random_traffic.cc \
	test/contract/rdm/regions.cc \
	test/contract/rdm/rma.cc \
	test/contract/rdm/scalable.cc \
	test/contract/rdm/shared_contexts.cc \
	test/contract/rdm/sizes.cc \
	test/contract/rdm/triggers.cc \
	test/contract/rdm/truncation.cc \
	test/contract/rdm/waits.cc
test_contract_test_CPPFLAGS = $(api_cppflags)
test_contract_test_LDADD = test/libharness.la $(ATOMIC_LIBS)
script_tests += test/contract/on_contexts.sh
EXTRA_DIST += test/contract/on_contexts.sh

# fi_getinfo, libfabric's objects, and their misuse.
test_objects_test_SOURCES = \
	test/contract/objects/address_vectors.cc \
	test/contract/objects/asynchronous.cc \
	test/contract/objects/getinfo.cc \
	test/contract/objects/lifetime.cc \
	test/contract/objects/misuse.cc \
	test/contract/objects/named_vectors.cc \
	test/contract/objects/one_sided_misuse.cc \
	test/contract/objects/unsupported.cc \
	test/contract/objects/wait_objects.cc
test_objects_test_CPPFLAGS = $(api_cppflags)
test_objects_test_LDADD = test/libharness.la

# What jobs meet in the field, with real processes and networks.
test_process_test_SOURCES = \
	test/faults/process/backlogs.cc \
	test/faults/process/containers.cc \
	test/faults/process/many_peers.cc \
	test/faults/process/closed_peers.cc \
	test/faults/process/exits.cc \
	test/faults/process/floods.cc \
	test/faults/process/forks.cc \
	test/faults/process/huge_messages.cc \
	test/faults/process/idle_cost.cc \
	test/faults/process/inject_before_close.cc \
	test/faults/process/link_choice.cc \
	test/faults/process/host_process.cc \
	test/faults/process/out_of_memory.cc \
	test/faults/process/truncation.cc \
	test/faults/process/peer_cost.cc \
	test/faults/process/remapping.cc \
	test/faults/process/settings.cc \
	test/faults/process/signals.cc \
	test/faults/process/startup.cc \
	test/faults/process/foreign_peers.cc
test_process_test_CPPFLAGS = $(api_cppflags)
test_process_test_LDADD = test/libharness.la

# The threading models.
test_threads_test_SOURCES = \
	test/support/counting.h \
	test/contract/threads/models.cc \
	test/contract/threads/threads.h \
	test/contract/threads/contexts.cc \
	test/contract/threads/forking.cc \
	test/contract/threads/one_sided.cc \
	test/contract/threads/waiting.cc
test_threads_test_CPPFLAGS = $(api_cppflags)
test_threads_test_LDADD = test/libharness.la

# Run by test/tools/instruction_counts.sh.
if !SANITIZED
check_PROGRAMS += test/counted_calls
endif
test_counted_calls_SOURCES = test/tools/counted_calls.cc
test_counted_calls_CPPFLAGS = $(api_cppflags)
test_counted_calls_LDADD = test/libharness.la

# Loads libfabric by itself, and so must not link to it.
test_unloading_test_SOURCES = test/contract/unloading.cc
test_unloading_test_CPPFLAGS = $(api_cppflags)
test_unloading_test_LDADD = test/libsupport.la
endif
