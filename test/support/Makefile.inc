EXTRA_DIST += test/support/counting.h test/support/enter_host.sh test/support/in_halves.sh \
	test/support/lib.sh test/support/short_path.h test/support/tools_lib.sh

if HAVE_CMOCKA
# Checks, payloads, references, processes, and the main() of every test program. Calls no libfabric.
check_LTLIBRARIES += test/libsupport.la
test_libsupport_la_SOURCES = \
	test/support/atomic_reference.cc test/support/atomic_reference.h \
	test/support/check.cc test/support/check.h \
	test/support/collective_case.cc test/support/collective_case.h \
	test/support/cuda.h \
	test/support/device_memory.cc test/support/device_memory.h \
	test/support/mirror.cc test/support/mirror.h \
	test/support/payload.cc test/support/payload.h \
	test/support/process.cc test/support/process.h \
	test/support/runner.cc \
	test/support/shape.cc test/support/shape.h \
	test/support/usage.cc test/support/usage.h \
	test/support/wait.cc test/support/wait.h
test_libsupport_la_CPPFLAGS = $(CMOCKA_CFLAGS) $(FABRIC_CFLAGS)
test_libsupport_la_LIBADD = $(CMOCKA_LIBS)

# Endpoints, jobs and networks, for tests that go through libfabric's public API.
check_LTLIBRARIES += test/libharness.la
test_libharness_la_SOURCES = \
	test/support/adapters.cc test/support/adapters.h \
	test/support/counters_view.cc test/support/counters_view.h \
	test/support/device_calls.cc test/support/device_calls.h \
	test/support/endpoint.cc test/support/endpoint.h \
	test/support/job.cc test/support/job.h \
	test/support/links.cc test/support/links.h \
	test/support/network.cc test/support/network.h \
	test/support/objects.cc test/support/objects.h \
	test/support/operation.cc test/support/operation.h \
	test/support/pair.cc test/support/pair.h \
	test/support/scalable.cc test/support/scalable.h \
	test/support/sleeper.cc test/support/sleeper.h \
	test/support/window.cc test/support/window.h
test_libharness_la_LIBADD = test/libsupport.la $(FABRIC_LIBS)
endif
