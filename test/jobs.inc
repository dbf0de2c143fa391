# Tests that run real programs on the plugin. Those programs are not built with a sanitizer, so
# they cannot load a plugin that is.
job_tests = \
	test/jobs/exports.sh \
	test/jobs/install.sh \
	test/jobs/deb.sh \
	test/jobs/portability.sh \
	test/jobs/instruction_counts.sh \
	test/jobs/manual.sh \
	test/jobs/manual_examples.sh \
	test/jobs/weft_info.sh \
	test/jobs/weft_stat.sh \
	test/jobs/configuration.sh \
	test/jobs/configuration_libfabric2.sh \
	test/jobs/deadlocks.sh \
	test/jobs/fi_tools.sh \
	test/jobs/fi_tools_libfabric2.sh \
	test/jobs/contract_libfabric2.sh \
	test/jobs/mpi.sh \
	test/jobs/mpi_openmpi5.sh \
	test/jobs/mpi_mpich5.sh \
	test/jobs/mpi_intel.sh \
	test/jobs/mpi_choice.sh \
	test/jobs/mpi_choice_openmpi5.sh \
	test/jobs/mpi_choice_mpich5.sh \
	test/jobs/mpi_choice_intel.sh \
	test/jobs/one_sided.sh \
	test/jobs/one_sided_openmpi4.sh \
	test/jobs/one_sided_mpich5.sh \
	test/jobs/one_sided_intel.sh \
	test/jobs/group_examples.sh \
	test/jobs/imb.sh \
	test/jobs/netpipe.sh \
	test/jobs/hpcc.sh \
	test/jobs/hpcc_openmpi5.sh \
	test/jobs/hpcc_resets.sh \
	test/jobs/comparison.sh \
	test/jobs/two_hosts.sh \
	test/jobs/two_hosts_openmpi5.sh

if !SANITIZED
script_tests += $(job_tests)
endif

# The MPI programs are compiled where they are used, by the compiler of the MPI in question.
EXTRA_DIST += $(job_tests) test/jobs/lib.sh test/jobs/hpcc_lib.sh test/jobs/hpccinf.txt.in \
	test/jobs/enter_host.sh test/mpi/harness.h test/mpi/mpi_checks.cc test/mpi/mpi_one_sided.cc \
	test/mpi/mpi_collectives.cc test/mpi/mpi_deadlock.cc test/mpi/mpi_group.cc \
	test/jobs/tools_lib.sh test/mpi/mpi_queues.cc test/mpi/mpi_extremes.cc

# make bench-mpi [MPI=openmpi5] [FI_WEFT_LINKS=tcp]: latency behind long queues, through MPI.
MPI = openmpi4
CLEANFILES += test/mpi/mpi_queues
.PHONY: bench-mpi
bench-mpi: all
	@$(MKDIR_P) test/mpi
	@$(srcdir)/util/mpi.sh $(MPI) compile -o test/mpi/mpi_queues $(srcdir)/test/mpi/mpi_queues.cc
	@FI_PROVIDER_PATH='$(plugin_folder)' $(srcdir)/util/mpi.sh $(MPI) run -np 2 test/mpi/mpi_queues
