# weft's programs, manual and packages, and libfabric's programs on the plugin.
tool_tests = \
	test/tools/comparison.sh \
	test/tools/configuration.sh \
	test/tools/configuration_libfabric2.sh \
	test/tools/deadlocks.sh \
	test/tools/deb.sh \
	test/tools/dist.sh \
	test/tools/exports.sh \
	test/tools/fi_tools.sh \
	test/tools/fi_tools_libfabric2.sh \
	test/tools/install.sh \
	test/tools/instruction_counts.sh \
	test/tools/joined_reports.sh \
	test/tools/manual.sh \
	test/tools/manual_examples.sh \
	test/tools/paths.sh \
	test/tools/stuck_hosts.sh \
	test/tools/weft_info.sh \
	test/tools/weft_run.sh \
	test/tools/weft_stat.sh \
	test/tools/weft_verbs_report.sh \
	test/tools/without_verbs.sh
EXTRA_DIST += $(tool_tests) test/tools/reports.jq test/tools/weft_bench.sh
system_scripts += test/tools/weft_bench.sh
if !SANITIZED
system_scripts += $(tool_tests)
soak_scripts += test/tools/comparison.sh test/tools/fi_tools.sh
endif

# Run by instruction_counts.sh.
if HAVE_CMOCKA
if !SANITIZED
check_PROGRAMS += test/counted_calls
endif
test_counted_calls_SOURCES = test/tools/counted_calls.cc
test_counted_calls_CPPFLAGS = $(suite_cppflags)
test_counted_calls_LDADD = test/libharness.la
endif
