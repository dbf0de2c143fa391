EXTRA_DIST += util/compare/collectives.sh util/compare/compare.sh util/compare/contestants.sh \
	util/compare/plot.gnuplot util/compare/tables.jq

# make compare [PARTS=headline]: weft beside its peers, as tables and a plot in comparison/.
.PHONY: compare
compare: all
	@$(srcdir)/util/conda.sh
	@$(MAKE) $(AM_MAKEFLAGS) util/mpi_player_openmpi5 util/mpi_player_mpich5
	@$(srcdir)/util/compare/compare.sh comparison $(PARTS)
