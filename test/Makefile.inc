# Every test runs under a time limit, and finds the plugin that was just built.
TEST_EXTENSIONS = .sh
LOG_COMPILER = timeout --kill-after=10 $${WEFT_TEST_SECONDS:-300}
SH_LOG_COMPILER = $(LOG_COMPILER) bash
AM_TESTS_ENVIRONMENT = \
	export FI_PROVIDER_PATH='$(abs_builddir)/prov/weft/.libs' FI_WEFT_IFACE=lo \
	WEFT_BUILD='$(abs_builddir)' WEFT_SOURCE='$(abs_srcdir)' WEFT_SANITIZER='$(SANITIZER)';

include test/api.inc
include test/internal.inc
include test/jobs.inc
