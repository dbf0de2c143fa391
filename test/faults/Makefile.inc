if HAVE_CMOCKA
# Resets, partitions, restarts and peers that lack the key, in private network namespaces.
system_suites += test/faults_test
test_faults_test_SOURCES = \
	test/faults/network/authentication.cc \
	test/faults/network/connection_storms.cc \
	test/faults/network/handshakes.cc \
	test/faults/network/keys.cc \
	test/faults/network/outages.cc \
	test/faults/network/relay.cc test/faults/network/relay.h \
	test/faults/network/reset_at_each_byte.cc \
	test/faults/network/resets.cc \
	test/faults/network/restarts.cc \
	test/faults/network/routes.cc \
	test/faults/network/stopped.cc \
	test/faults/network/subflows.cc \
	test/faults/network/timeouts.cc test/faults/network/timeouts.h \
	test/faults/network/traffic.cc test/faults/network/traffic.h
test_faults_test_CPPFLAGS = $(suite_cppflags)
test_faults_test_LDADD = test/libharness.la prov/weft/libcore.la

# What a process meets in the field: forks, signals, exits, limits, floods and many peers.
system_suites += test/process_test
test_process_test_SOURCES = \
	test/faults/process/backlogs.cc \
	test/faults/process/closed_peers.cc \
	test/faults/process/containers.cc \
	test/faults/process/exits.cc \
	test/faults/process/floods.cc \
	test/faults/process/foreign_peers.cc \
	test/faults/process/forks.cc \
	test/faults/process/host_process.cc \
	test/faults/process/huge_messages.cc \
	test/faults/process/idle_cost.cc \
	test/faults/process/inject_before_close.cc \
	test/faults/process/link_choice.cc \
	test/faults/process/many_peers.cc \
	test/faults/process/out_of_memory.cc \
	test/faults/process/peer_cost.cc \
	test/faults/process/remapping.cc \
	test/faults/process/settings.cc \
	test/faults/process/signals.cc \
	test/faults/process/startup.cc \
	test/faults/process/truncation.cc
test_process_test_CPPFLAGS = $(suite_cppflags)
test_process_test_LDADD = test/libharness.la
endif
