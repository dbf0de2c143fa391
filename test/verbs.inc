# What is particular to the verbs link. It needs an adapter, or test/verbs/guest.sh, so
# `make check` only builds it.
if HAVE_CMOCKA
check_PROGRAMS += test/verbs_test

test_verbs_test_SOURCES = \
	test/verbs/addresses.cc \
	test/verbs/cache.cc \
	test/verbs/counts.cc \
	test/verbs/direct.cc \
	test/verbs/discovery.cc \
	test/verbs/failover.cc \
	test/verbs/forks.cc \
	test/verbs/memlock.cc \
	test/verbs/write_once.cc \
	test/verbs/peers.cc \
	test/verbs/fixture.cc \
	test/verbs/fixture.h \
	test/verbs/soft_devices.cc \
	test/verbs/soft_devices.h \
	test/verbs/stream.cc \
	test/verbs/stream.h \
	test/verbs/striping.cc
test_verbs_test_CPPFLAGS = $(api_cppflags)
test_verbs_test_LDADD = test/libharness.la
# addresses.cc stands in for two calls of libibverbs.
test_verbs_test_LDFLAGS = $(AM_LDFLAGS) -export-dynamic
# Its time goes to the kernel and the plugin, so optimizing would only slow the build.
$(test_verbs_test_OBJECTS): CXXFLAGS += -O0
endif
