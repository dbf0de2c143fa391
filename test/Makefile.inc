# Each folder adds its tests to one of these lists. "make check" runs the first two. With
# --enable-all-tests it also runs the system tests: faults, MPI jobs, the programs, and verbs.
suites =
scripts =
system_suites =
system_scripts =
# The scripts that do more in a soak.
soak_scripts =
check_PROGRAMS += $(suites) $(system_suites)

# A script runs alone, and would keep one of make's jobs idle while it waited for a suite. The
# system suites take longest, so they start first.
if ALL_TESTS
TESTS = $(system_suites) $(suites) $(scripts) $(system_scripts)
else
TESTS = $(suites) $(scripts)
endif

# Every test runs under a time limit, and finds the plugin that was just built. A provider or a
# link chosen in the caller's shell, as conda's activation does, does not reach it.
# IPATH_NO_BACKTRACE: Debian's libfabric loads a library that would take over the crash signals.
plugin_folder = $(abs_builddir)/prov/weft/.libs
TEST_EXTENSIONS = .sh
time_limit = timeout --verbose --kill-after=10 $${WEFT_TEST_SECONDS:-900}
# Under make -j the suites share the machine. The scripts start ranks that spin, so each runs alone.
LOG_COMPILER = flock --close --shared test $(time_limit)
SH_LOG_COMPILER = flock --close --exclusive test $(time_limit) bash
AM_TESTS_ENVIRONMENT = \
	unset FI_PROVIDER FI_WEFT_LINKS; \
	export FI_PROVIDER_PATH='$(plugin_folder)' FI_WEFT_IFACE=lo IPATH_NO_BACKTRACE=1 CXX='$(CXX)' \
	WEFT_BUILD='$(abs_builddir)' WEFT_SOURCE='$(abs_srcdir)' WEFT_CXXFLAGS='$(CXXFLAGS)';

suite_cppflags = $(AM_CPPFLAGS) -I$(srcdir)/test

include test/support/Makefile.inc
include test/unit/Makefile.inc
include test/sim/Makefile.inc
include test/contract/Makefile.inc
include test/device/Makefile.inc
include test/faults/Makefile.inc
include test/mpi/Makefile.inc
include test/torch/Makefile.inc
include test/tools/Makefile.inc
include test/verbs/Makefile.inc
include test/fuzz/Makefile.inc
include test/release/Makefile.inc

.PHONY: test-programs
test-programs: all
	@$(MAKE) $(AM_MAKEFLAGS) $(check_LTLIBRARIES) $(check_PROGRAMS)

# make soak [SOAK_SECONDS=3600] [WEFT_SOAK_SEED=N]: long runs from a fresh seed, for that long.
SOAK_SECONDS = 600
EXTRA_DIST += test/soak.sh
.PHONY: soak
soak: test-programs
	@$(AM_TESTS_ENVIRONMENT) $(srcdir)/test/soak.sh '$(SOAK_SECONDS)' \
		$(suites) $(system_suites) $(soak_scripts)
