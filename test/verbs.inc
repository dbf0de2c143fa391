# What is particular to the verbs link. It needs an adapter, or test/rdma/guest.sh, so
# `make check` only builds it.
if HAVE_CMOCKA
check_PROGRAMS += test/verbs_test

test_verbs_test_SOURCES = \
	test/api/verbs/addresses.cc \
	test/api/verbs/cache.cc \
	test/api/verbs/counts.cc \
	test/api/verbs/direct.cc \
	test/api/verbs/discovery.cc \
	test/api/verbs/failover.cc \
	test/api/verbs/forks.cc \
	test/api/verbs/memlock.cc \
	test/api/verbs/once.cc \
	test/api/verbs/peers.cc \
	test/api/verbs/rig.cc \
	test/api/verbs/rig.h \
	test/api/verbs/soft_devices.cc \
	test/api/verbs/soft_devices.h \
	test/api/verbs/stream.cc \
	test/api/verbs/stream.h \
	test/api/verbs/striping.cc
test_verbs_test_CPPFLAGS = $(api_cppflags)
test_verbs_test_LDADD = test/libharness.la
# addresses.cc stands in for two calls of libibverbs.
test_verbs_test_LDFLAGS = $(AM_LDFLAGS) -export-dynamic
# Its time goes to the kernel and the plugin, so optimizing would only slow the build.
$(test_verbs_test_OBJECTS): CXXFLAGS += -O0
endif
