bin_PROGRAMS += util/weft_stat
util_weft_stat_SOURCES = \
	util/stat/diagnosis.cc util/stat/diagnosis.h \
	util/stat/exports.cc \
	util/stat/findings.cc util/stat/findings.h \
	util/stat/main.cc \
	util/stat/mpi_tags.cc util/stat/mpi_tags.h \
	util/stat/pages.cc util/stat/pages.h \
	util/stat/processes.cc util/stat/processes.h \
	util/stat/reports.cc util/stat/reports.h \
	util/stat/sample.cc util/stat/sample.h \
	util/stat/screen.cc util/stat/screen.h \
	util/stat/tables.cc \
	util/stat/views.h \
	util/stat/wait_graph.cc util/stat/wait_graph.h \
	util/stat/labels.cc util/stat/labels.h
util_weft_stat_CPPFLAGS = $(program_cppflags)
util_weft_stat_LDADD = util/libcli.a
