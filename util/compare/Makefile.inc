EXTRA_DIST += util/compare/collectives.sh util/compare/compare.sh util/compare/contestants.sh \
	util/compare/mpi_times.cc util/compare/open_mpi.sh util/compare/programs.sh \
	util/compare/plot.gnuplot util/compare/steps_mpi.cc util/compare/tables.jq \
	util/compare/networks.sh util/compare/tensors.sh util/compare/cap_flows.sh \
	util/compare/pytorch.sh util/compare/torch_times.py

if HAVE_GROUP
EXTRA_PROGRAMS += util/compare/steps_weft
CLEANFILES += util/compare/steps_weft
util_compare_steps_weft_SOURCES = util/compare/steps.h util/compare/steps_weft.cc
util_compare_steps_weft_CPPFLAGS = -I$(srcdir)/include
util_compare_steps_weft_LDADD = util/group/libweftgroup.la
endif

# make compare [PARTS=headline]: weft beside its peers, as tables and a plot in comparison/.
.PHONY: compare
compare: all
	@$(srcdir)/util/scripts/conda.sh
	@$(srcdir)/util/scripts/debian13.sh unpack
	@$(MAKE) $(AM_MAKEFLAGS) compare-components
	@$(MAKE) $(AM_MAKEFLAGS) util/mpi_player_openmpi5 util/mpi_player_mpich5
	@$(srcdir)/util/compare/compare.sh comparison $(PARTS)

# The comparison is on Open MPI 5, whose components this build may lack.
.PHONY: compare-components
compare-components:
if !HAVE_OMPI5
	@MAKEFLAGS= $(srcdir)/util/scripts/build.sh comparison/build 'CXX=$(CXX)' \
		'CXXFLAGS=$(CXXFLAGS)' -- all-local
	@$(MKDIR_P) util/ompi && ln -sfn ../../comparison/build/util/ompi/openmpi-5.0 util/ompi/
endif
