bin_PROGRAMS += util/weft_info
util_weft_info_SOURCES = \
	util/info/control_channel.h \
	util/info/hints.cc util/info/hints.h \
	util/info/host.h \
	util/info/limits.cc \
	util/info/link_check.cc util/info/link_check.h \
	util/info/locality.cc \
	util/info/main.cc \
	util/info/mpis.cc \
	util/info/path_check.cc util/info/path_check.h \
	util/info/plugin.cc util/info/plugin.h \
	util/info/probe.cc util/info/probe.h \
	util/info/report.cc util/info/report.h
util_weft_info_CPPFLAGS = $(program_cppflags) $(HWLOC_CFLAGS)
util_weft_info_LDADD = util/libcli.a $(FABRIC_LIBS) $(HWLOC_LIBS) -ldl
