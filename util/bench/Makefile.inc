# What a worker needs, whether it drives a provider or MPI.
noinst_LIBRARIES += util/libworker.a
util_libworker_a_SOURCES = \
	util/bench/arena.h \
	util/bench/channel.cc util/bench/channel.h \
	util/bench/cpus.cc util/bench/cpus.h \
	util/bench/device.cc util/bench/device.h \
	util/bench/mailbox.cc util/bench/mailbox.h \
	util/bench/message_loops.h \
	util/bench/payload.cc util/bench/payload.h \
	util/bench/backend.h \
	util/bench/statistics.h \
	util/bench/stopwatch.cc util/bench/stopwatch.h \
	util/bench/transfer.h \
	util/bench/turn.h \
	util/bench/worker.cc util/bench/worker.h
util_libworker_a_CPPFLAGS = $(program_cppflags)

bin_PROGRAMS += util/weft_bench
util_weft_bench_SOURCES = \
	util/bench/backlog.cc util/bench/backlog.h \
	util/bench/contestant.cc util/bench/contestant.h \
	util/bench/contexts.cc util/bench/contexts.h \
	util/bench/crowd.cc util/bench/crowd.h \
	util/bench/csv_report.cc \
	util/bench/discovery.cc util/bench/discovery.h \
	util/bench/domain.cc util/bench/domain.h \
	util/bench/endpoint.cc util/bench/endpoint.h \
	util/bench/fabric_backend.cc util/bench/fabric_backend.h \
	util/bench/floors.cc util/bench/floors.h \
	util/bench/group.cc util/bench/group.h \
	util/bench/json_report.cc \
	util/bench/main.cc \
	util/bench/one_sided.cc util/bench/one_sided.h \
	util/bench/options.cc util/bench/options.h \
	util/bench/pair.cc util/bench/pair.h \
	util/bench/plot_report.cc \
	util/bench/process.cc util/bench/process.h \
	util/bench/progress.cc util/bench/progress.h \
	util/bench/report.h \
	util/bench/schedule.cc util/bench/schedule.h \
	util/bench/server.cc util/bench/server.h \
	util/bench/silent_peers.cc util/bench/silent_peers.h \
	util/bench/strided.cc util/bench/strided.h \
	util/bench/table_report.cc \
	util/bench/runner.cc util/bench/runner.h \
	util/bench/workload.h
util_weft_bench_CPPFLAGS = $(program_cppflags)
util_weft_bench_LDADD = util/libworker.a util/libcli.a $(FABRIC_LIBS)

# make util/mpi_player_openmpi5: for "job:" contestants, with any MPI that util/mpi.sh knows.
mpi_players = util/mpi_player_openmpi4 util/mpi_player_openmpi5 util/mpi_player_mpich5
CLEANFILES += $(mpi_players)
$(mpi_players): util/bench/mpi_player.cc util/libworker.a util/weft_bench
	$(AM_V_GEN)program=$@ && $(srcdir)/util/mpi.sh $${program##*_} compile $(program_cppflags) -o $@ \
		$(srcdir)/util/bench/mpi_player.cc util/libworker.a util/libcli.a
