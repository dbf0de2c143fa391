# The engine and the collectives on simulated links.
if HAVE_CMOCKA
suites += test/engine_test
test_engine_test_SOURCES = \
	test/sim/accesses.cc test/sim/accesses.h \
	test/sim/blame.h test/sim/bulk_reads.h test/sim/bulk_test.cc \
	test/sim/cluster.cc test/sim/cluster.h \
	test/sim/collectives_test.cc \
	test/sim/engine_test.cc \
	test/sim/faults.cc test/sim/faults.h \
	test/sim/faults_test.cc \
	test/sim/flow_control_test.cc \
	test/sim/job.cc test/sim/job.h \
	test/sim/messages.cc test/sim/messages.h \
	test/sim/model.h \
	test/sim/network.cc test/sim/network.h \
	test/sim/one_sided_test.cc \
	test/sim/paths_test.cc \
	test/sim/random.h \
	test/sim/scattered_bytes.h \
	test/sim/seeds.h \
	test/sim/shortcut.h \
	test/sim/subflows.cc test/sim/subflows.h
# Listed here, it is never merged with the rest of link/, which needs a registry.
test_engine_test_SOURCES += prov/weft/link/path_manager.cc
test_engine_test_CPPFLAGS = $(suite_cppflags)
test_engine_test_LDADD = test/libsupport.la prov/weft/libcore.la
endif
