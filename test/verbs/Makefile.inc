# The verbs link, on soft-RoCE in a QEMU guest or on this host's adapters.
if !SANITIZED
system_scripts += test/verbs/in_guest.sh
endif
EXTRA_DIST += \
	test/verbs/guest.sh \
	test/verbs/guest_devices.sh \
	test/verbs/guest_init.sh \
	test/verbs/guest_kernel.sh \
	test/verbs/in_guest.sh \
	test/verbs/lib.sh \
	test/verbs/mpi.sh \
	test/verbs/pingpong.sh \
	test/verbs/report.sh \
	test/verbs/suite.sh \
	test/verbs/survey.sh \
	test/verbs/kind_cases.txt \
	test/verbs/shared_cases.txt

shim_sources = \
	test/verbs/shim/connections.cc \
	test/verbs/shim/data_path.cc \
	test/verbs/shim/device.cc \
	test/verbs/shim/shim.h \
	test/verbs/shim/state.cc test/verbs/shim/state.h

if HAVE_CMOCKA
if HAVE_VERBS
if !SANITIZED
check_LTLIBRARIES += test/libweft_shim.la
check_PROGRAMS += test/verbs_test
endif
endif

# For LD_PRELOAD. Without -rpath, libtool would make no shared library.
test_libweft_shim_la_SOURCES = $(shim_sources)
test_libweft_shim_la_CPPFLAGS = $(VERBS_CFLAGS)
test_libweft_shim_la_LIBADD = $(VERBS_LIBS) -ldl
test_libweft_shim_la_LDFLAGS = -module -avoid-version -shared -rpath /nowhere

# What is particular to the link. It needs an adapter, so only suite.sh runs it.
test_verbs_test_SOURCES = \
	$(shim_sources) \
	test/verbs/addresses.cc \
	test/verbs/atomics.cc \
	test/verbs/bursts.cc \
	test/verbs/cache.cc \
	test/verbs/connecting.cc \
	test/verbs/counts.cc \
	test/verbs/direct.cc \
	test/verbs/discovery.cc \
	test/verbs/failover.cc \
	test/verbs/fixture.cc test/verbs/fixture.h \
	test/verbs/forks.cc \
	test/verbs/incast.cc \
	test/verbs/lending.cc \
	test/verbs/memlock.cc \
	test/verbs/ordering.cc \
	test/verbs/peers.cc \
	test/verbs/recorded.cc test/verbs/recorded.h \
	test/verbs/requests.cc \
	test/verbs/sharing.cc \
	test/verbs/soft_devices.cc test/verbs/soft_devices.h \
	test/verbs/stream.cc test/verbs/stream.h \
	test/verbs/striping.cc \
	test/verbs/suspensions.cc \
	test/verbs/unwatched.cc \
	test/verbs/widening.cc \
	test/verbs/write_once.cc
test_verbs_test_CPPFLAGS = $(suite_cppflags) $(VERBS_CFLAGS)
test_verbs_test_LDADD = test/libharness.la $(VERBS_LIBS) -ldl
# The plugin is to find the shim's functions before those of rdma-core.
test_verbs_test_LDFLAGS = $(AM_LDFLAGS) -export-dynamic
# Its time goes to the kernel and the plugin, so optimizing would only slow the build.
$(test_verbs_test_OBJECTS): CXXFLAGS += -O0
endif

# make check-verbs [FI_WEFT_IFACE=ib0]: every test of the link, on real adapters.
.PHONY: check-verbs
check-verbs: test-programs
	@interfaces=$$FI_WEFT_IFACE; $(AM_TESTS_ENVIRONMENT) \
		FI_WEFT_IFACE=$$interfaces $(srcdir)/test/verbs/suite.sh all

# make check-guest [PARTS=verbs_test]: the same in the guest. suite.sh lists the parts.
.PHONY: check-guest
check-guest: test-programs
	@$(AM_TESTS_ENVIRONMENT) parts='$(PARTS)'; \
		timeout --verbose 10800 $(srcdir)/test/verbs/in_guest.sh $${parts:-all}

# make bench-guest [BENCH=OPTIONS]: weft beside libfabric's verbs, both on rxe0. The latter's
# default completion queue is too long for soft-RoCE.
BENCH = --tests latency,rate,bandwidth,put,get,fetch-add --sizes 8,4k,64k,1M
.PHONY: bench-guest
bench-guest: all
	@FI_PROVIDER_PATH='$(plugin_folder)' FI_WEFT_IFACE=net0 $(srcdir)/test/verbs/guest.sh \
		util/weft_bench --source 10.77.0.1 --window 16 --rounds 9 --turn 50ms $(BENCH) \
		'verbs;ofi_rxm,FI_UNIVERSE_SIZE=16' weft,FI_WEFT_LINKS=verbs
