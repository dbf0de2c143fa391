# Tests of the provider's parts, linked without libfabric's objects around them.
script_tests += test/unit/layers.sh
EXTRA_DIST += test/release/mutants.sh test/unit/layers.sh

if HAVE_CMOCKA
internal_tests = test/engine_test test/unit_test
check_PROGRAMS += $(internal_tests)
suite_tests += $(internal_tests)
if !SANITIZED
script_tests += test/release/mutants.sh
endif

test_engine_test_SOURCES = \
	test/sim/accesses.cc test/sim/accesses.h \
	test/sim/blame.h \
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
	test/sim/random.h \
	test/sim/scattered_bytes.h \
	test/sim/seeds.h \
	test/sim/shortcut.h
test_engine_test_CPPFLAGS = $(api_cppflags)
test_engine_test_LDADD = test/libsupport.la prov/weft/libcore.la

test_unit_test_SOURCES = \
	test/unit/handshake.cc \
	test/unit/idleness.cc \
	test/unit/layouts.cc \
	test/unit/names.cc \
	test/unit/outbox.cc \
	test/unit/progress_lock.cc \
	test/unit/reductions.cc \
	test/unit/settings.cc \
	test/unit/shm_link.cc \
	test/unit/short_floats.cc \
	test/unit/storage.cc
test_unit_test_CPPFLAGS = $(api_cppflags)
test_unit_test_LDADD = test/libsupport.la prov/weft/libcore.la
endif
