bin_PROGRAMS += util/weft_run
util_weft_run_SOURCES = \
	util/run/launch.cc util/run/launch.h \
	util/run/launchers.cc util/run/launchers.h \
	util/run/main.cc \
	util/run/open_mpi.cc util/run/open_mpi.h \
	util/run/script.cc util/run/script.h \
	util/run/watcher.cc util/run/watcher.h
util_weft_run_CPPFLAGS = $(program_cppflags)
util_weft_run_LDADD = util/libcli.a -ldl
