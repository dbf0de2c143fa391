# Jobs under faults: deaths, resets, partitions, strangers and limits.
if HAVE_CMOCKA
check_PROGRAMS += test/faults_test
suite_tests += test/faults_test

test_faults_test_SOURCES = \
	test/faults/network/traffic.cc \
	test/faults/network/traffic.h \
	test/faults/network/connection_storms.cc \
	test/faults/network/reset_at_each_byte.cc \
	test/faults/network/handshakes.cc \
	test/faults/network/authentication.cc \
	test/faults/network/keys.cc \
	test/faults/network/outages.cc \
	test/faults/network/timeouts.cc \
	test/faults/network/timeouts.h \
	test/faults/network/relay.cc \
	test/faults/network/relay.h \
	test/faults/network/resets.cc \
	test/faults/network/restarts.cc \
	test/faults/network/routes.cc \
	test/faults/network/stopped.cc
test_faults_test_CPPFLAGS = $(api_cppflags)
test_faults_test_LDADD = test/libharness.la prov/weft/libcore.la
endif
