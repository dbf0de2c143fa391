# Real MPI jobs. The MPI libraries have no sanitizer, so they cannot load a plugin that has.
mpi_tests = \
	test/mpi/components.sh \
	test/mpi/components_debian13.sh \
	test/mpi/components_openmpi5.sh \
	test/mpi/group_examples.sh \
	test/mpi/group_pmix.sh \
	test/mpi/hpcc.sh \
	test/mpi/hpcc_openmpi5.sh \
	test/mpi/hpcc_resets.sh \
	test/mpi/imb.sh \
	test/mpi/mpi.sh \
	test/mpi/mpi_choice.sh \
	test/mpi/mpi_choice_intel.sh \
	test/mpi/mpi_choice_mpich5.sh \
	test/mpi/mpi_choice_openmpi5.sh \
	test/mpi/mpi_intel.sh \
	test/mpi/mpi_mpich5.sh \
	test/mpi/mpi_openmpi5.sh \
	test/mpi/netpipe.sh \
	test/mpi/ofi_mtl.sh \
	test/mpi/one_sided.sh \
	test/mpi/one_sided_intel.sh \
	test/mpi/one_sided_mpich5.sh \
	test/mpi/one_sided_openmpi4.sh \
	test/mpi/two_hosts.sh \
	test/mpi/two_hosts_openmpi5.sh \
	test/mpi/weft_run.sh \
	test/mpi/weft_run_intel.sh \
	test/mpi/weft_run_mpich5.sh \
	test/mpi/weft_run_openmpi5.sh
if !SANITIZED
system_scripts += $(mpi_tests)
soak_scripts += $(mpi_tests)
endif

# The programs are compiled where they are used, by the compiler of the MPI in question.
EXTRA_DIST += $(mpi_tests) \
	test/mpi/components/collectives.h \
	test/mpi/components/communicators.h \
	test/mpi/components/datatypes.h \
	test/mpi/components/messages.h \
	test/mpi/components/windows.h \
	test/mpi/harness.h \
	test/mpi/hpcc_lib.sh \
	test/mpi/hpccinf.txt.in \
	test/mpi/mpi_checks.cc \
	test/mpi/mpi_components.cc \
	test/mpi/mpi_deadlock.cc \
	test/mpi/mpi_devices.cc \
	test/mpi/mpi_extremes.cc \
	test/mpi/mpi_faults.cc \
	test/mpi/mpi_group.cc \
	test/mpi/mpi_one_sided.cc \
	test/mpi/mpi_portable.cc \
	test/mpi/mpi_queues.cc \
	test/mpi/mpi_sessions.cc \
	test/mpi/pmix_latecomer.cc

# make bench-mpi [MPI=openmpi5] [FI_WEFT_LINKS=tcp]: latency behind long queues, through MPI.
MPI = openmpi4
CLEANFILES += test/mpi/mpi_queues
.PHONY: bench-mpi
bench-mpi: all
	@$(MKDIR_P) test/mpi
	@$(srcdir)/util/mpi.sh $(MPI) compile -o test/mpi/mpi_queues $(srcdir)/test/mpi/mpi_queues.cc
	@WEFT_BUILD='$(abs_builddir)' $(srcdir)/util/mpi.sh $(MPI) run -np 2 test/mpi/mpi_queues
