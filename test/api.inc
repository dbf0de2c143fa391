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
	test/contract_test test/objects_test test/situations_test test/threads_test test/unloading_test
api_cppflags = $(AM_CPPFLAGS) -I$(srcdir)/test
check_PROGRAMS += $(api_tests)
suite_tests += $(api_tests)

# What an endpoint promises, on every link.
test_contract_test_SOURCES = \
	test/api/contract/addressing.cc \
	test/api/contract/aliases.cc \
	test/api/contract/atomics.cc \
	test/api/contract/calls.cc \
	test/api/contract/closing.cc \
	test/api/contract/counters.cc \
	test/api/contract/deferred_work.cc \
	test/api/contract/failures.cc \
	test/api/contract/flow.cc \
	test/api/contract/iovecs.cc \
	test/api/contract/levels.cc \
	test/api/contract/matching.cc \
	test/api/contract/multi_recv.cc \
	test/api/contract/ordering.cc \
	test/api/contract/peek.cc \
	test/api/contract/progress.cc \
	test/api/contract/queues.cc \
	test/api/contract/random_traffic.cc \
	test/api/contract/regions.cc \
	test/api/contract/rma.cc \
	test/api/contract/scalable.cc \
	test/api/contract/shared_contexts.cc \
	test/api/contract/sizes.cc \
	test/api/contract/triggers.cc \
	test/api/contract/truncation.cc \
	test/api/contract/waits.cc
test_contract_test_CPPFLAGS = $(api_cppflags)
test_contract_test_LDADD = test/libharness.la $(ATOMIC_LIBS)
script_tests += test/api/contract_on_contexts.sh
EXTRA_DIST += test/api/contract_on_contexts.sh

# fi_getinfo, libfabric's objects, and their misuse.
test_objects_test_SOURCES = \
	test/api/objects/address_vectors.cc \
	test/api/objects/asynchronous.cc \
	test/api/objects/getinfo.cc \
	test/api/objects/lifetime.cc \
	test/api/objects/misuse.cc \
	test/api/objects/named_vectors.cc \
	test/api/objects/one_sided_misuse.cc \
	test/api/objects/unoffered.cc \
	test/api/objects/wait_objects.cc
test_objects_test_CPPFLAGS = $(api_cppflags)
test_objects_test_LDADD = test/libharness.la

# What jobs meet in the field, with real processes and networks.
test_situations_test_SOURCES = \
	test/api/situations/backlogs.cc \
	test/api/situations/containers.cc \
	test/api/situations/crowds.cc \
	test/api/situations/departures.cc \
	test/api/situations/exits.cc \
	test/api/situations/floods.cc \
	test/api/situations/forks.cc \
	test/api/situations/huge_messages.cc \
	test/api/situations/idleness.cc \
	test/api/situations/last_words.cc \
	test/api/situations/link_choice.cc \
	test/api/situations/manners.cc \
	test/api/situations/out_of_memory.cc \
	test/api/situations/overrun.cc \
	test/api/situations/peer_cost.cc \
	test/api/situations/remapping.cc \
	test/api/situations/settings.cc \
	test/api/situations/signals.cc \
	test/api/situations/startup.cc \
	test/api/situations/strangers.cc
test_situations_test_CPPFLAGS = $(api_cppflags)
test_situations_test_LDADD = test/libharness.la

# The threading models.
test_threads_test_SOURCES = \
	test/api/counting.h \
	test/api/threads.cc \
	test/api/threads.h \
	test/api/threads_contexts.cc \
	test/api/threads_forking.cc \
	test/api/threads_one_sided.cc \
	test/api/threads_waiting.cc
test_threads_test_CPPFLAGS = $(api_cppflags)
test_threads_test_LDADD = test/libharness.la

# Run by test/jobs/instruction_counts.sh.
if !SANITIZED
check_PROGRAMS += test/counted_calls
endif
test_counted_calls_SOURCES = test/api/counted_calls.cc
test_counted_calls_CPPFLAGS = $(api_cppflags)
test_counted_calls_LDADD = test/libharness.la

# Loads libfabric by itself, and so must not link to it.
test_unloading_test_SOURCES = test/api/unloading.cc
test_unloading_test_CPPFLAGS = $(api_cppflags)
test_unloading_test_LDADD = test/libsupport.la
endif
