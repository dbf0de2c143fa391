# Tests that run real programs on the plugin. Those programs are not built with a sanitizer, so
# they cannot load a plugin that is.
job_tests = \
	test/tools/exports.sh \
	test/tools/install.sh \
	test/tools/deb.sh \
	test/release/portability.sh \
	test/tools/instruction_counts.sh \
	test/tools/manual.sh \
	test/tools/manual_examples.sh \
	test/tools/weft_info.sh \
	test/tools/weft_stat.sh \
	test/tools/configuration.sh \
	test/tools/configuration_libfabric2.sh \
	test/tools/deadlocks.sh \
	test/tools/fi_tools.sh \
	test/tools/fi_tools_libfabric2.sh \
	test/contract/on_libfabric2.sh \
	test/mpi/mpi.sh \
	test/mpi/mpi_openmpi5.sh \
	test/mpi/mpi_mpich5.sh \
	test/mpi/mpi_intel.sh \
	test/mpi/mpi_choice.sh \
	test/mpi/mpi_choice_openmpi5.sh \
	test/mpi/mpi_choice_mpich5.sh \
	test/mpi/mpi_choice_intel.sh \
	test/mpi/one_sided.sh \
	test/mpi/one_sided_openmpi4.sh \
	test/mpi/one_sided_mpich5.sh \
	test/mpi/one_sided_intel.sh \
	test/mpi/group_examples.sh \
	test/mpi/imb.sh \
	test/mpi/netpipe.sh \
	test/mpi/hpcc.sh \
	test/mpi/hpcc_openmpi5.sh \
	test/mpi/hpcc_resets.sh \
	test/tools/comparison.sh \
	test/mpi/two_hosts.sh \
	test/mpi/two_hosts_openmpi5.sh

if !SANITIZED
script_tests += $(job_tests)
endif

# The MPI programs are compiled where they are used, by the compiler of the MPI in question.
EXTRA_DIST += $(job_tests) test/support/lib.sh test/mpi/hpcc_lib.sh test/mpi/hpccinf.txt.in \
	test/support/enter_host.sh test/mpi/harness.h test/mpi/mpi_checks.cc test/mpi/mpi_one_sided.cc \
	test/mpi/mpi_collectives.cc test/mpi/mpi_deadlock.cc test/mpi/mpi_group.cc \
	test/support/tools_lib.sh test/mpi/mpi_queues.cc test/mpi/mpi_extremes.cc

# make bench-mpi [MPI=openmpi5] [FI_WEFT_LINKS=tcp]: latency behind long queues, through MPI.
MPI = openmpi4
CLEANFILES += test/mpi/mpi_queues
.PHONY: bench-mpi
bench-mpi: all
	@$(MKDIR_P) test/mpi
	@$(srcdir)/util/mpi.sh $(MPI) compile -o test/mpi/mpi_queues $(srcdir)/test/mpi/mpi_queues.cc
	@FI_PROVIDER_PATH='$(plugin_folder)' $(srcdir)/util/mpi.sh $(MPI) run -np 2 test/mpi/mpi_queues
