# Every test runs under a time limit, and finds the plugin that was just built. A provider or a
# link chosen in the caller's shell, as conda's activation does, does not reach it.
# IPATH_NO_BACKTRACE: Debian's libfabric loads a library that would take over the crash signals.
plugin_folder = $(abs_builddir)/prov/weft/.libs
TEST_EXTENSIONS = .sh
time_limit = timeout --verbose --kill-after=10 $${WEFT_TEST_SECONDS:-300}
# Under make -j the suites share the machine. The scripts start ranks that spin, so each runs alone.
# So do the situations in full, whose crowds keep a neighbour off the cores as if it had overslept.
suite_lock = $$(case "$${WEFT_TEST_FULL:-} $@" in \
	("1 "*process_test.log) echo --exclusive ;; (*) echo --shared ;; esac)
LOG_COMPILER = flock --close $(suite_lock) test $(time_limit)
SH_LOG_COMPILER = flock --close --exclusive test $(time_limit) bash
AM_TESTS_ENVIRONMENT = \
	unset FI_PROVIDER FI_WEFT_LINKS; \
	export FI_PROVIDER_PATH='$(plugin_folder)' FI_WEFT_IFACE=lo IPATH_NO_BACKTRACE=1 CXX='$(CXX)' \
	WEFT_BUILD='$(abs_builddir)' WEFT_SOURCE='$(abs_srcdir)' WEFT_SANITIZER='$(SANITIZER)' \
	WEFT_CXXFLAGS='$(CXXFLAGS)';

include test/api.inc
include test/collectives.inc
include test/endpoints.inc
include test/faults.inc
include test/fuzz.inc
include test/group.inc
include test/internal.inc
include test/jobs.inc
include test/rdma.inc
include test/verbs.inc

# Every stage, or those in STAGES, with slow suites in full. It starts from a release tree, which
# proves that tree complete. Besides, a tree that was configured in place builds nowhere else.
.PHONY: check-full
check-full: distdir
	WEFT_TEST_FULL=1 WEFT_TEST_SECONDS=$${WEFT_TEST_SECONDS:-3600} \
		$(distdir)/util/scripts/stages.sh '$(abs_builddir)/$(distdir)/build-check' $(STAGES)
