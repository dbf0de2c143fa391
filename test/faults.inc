# Jobs under faults: deaths, resets, partitions, strangers and limits.
if HAVE_CMOCKA
check_PROGRAMS += test/faults_test
suite_tests += test/faults_test

test_faults_test_SOURCES = \
	test/api/faults/couple.cc \
	test/api/faults/couple.h \
	test/api/faults/crowds.cc \
	test/api/faults/cuts.cc \
	test/api/faults/handshakes.cc \
	test/api/faults/impostors.cc \
	test/api/faults/keys.cc \
	test/api/faults/outages.cc \
	test/api/faults/patience.cc \
	test/api/faults/patience.h \
	test/api/faults/relay.cc \
	test/api/faults/relay.h \
	test/api/faults/resets.cc \
	test/api/faults/restarts.cc \
	test/api/faults/routes.cc \
	test/api/faults/stopped.cc
test_faults_test_CPPFLAGS = $(api_cppflags)
test_faults_test_LDADD = test/libharness.la prov/weft/libcore.la
endif
