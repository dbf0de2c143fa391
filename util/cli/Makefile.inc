# What the programs share. The provider's own headers are left out: they stand on the public ones.
program_cppflags = -I$(srcdir)/include -I$(srcdir)/util $(FABRIC_CFLAGS) $(JSON_CFLAGS)

noinst_LIBRARIES = util/libcli.a
util_libcli_a_SOURCES = \
	util/cli/command_line.cc util/cli/command_line.h \
	util/cli/fabric.h \
	util/cli/failure.h \
	util/cli/handles.h \
	util/cli/json.cc util/cli/json.h \
	util/cli/launcher.cc util/cli/launcher.h \
	util/cli/prefix.cc util/cli/prefix.h \
	util/cli/socket.cc util/cli/socket.h \
	util/cli/terminal.cc util/cli/terminal.h \
	util/cli/text.cc util/cli/text.h \
	util/cli/units.cc util/cli/units.h
plugin_folder_flag = -DWEFT_PLUGIN_FOLDER='"$(plugindir)"' -DWEFT_PROGRAM_FOLDER='"$(bindir)"'
util_libcli_a_CPPFLAGS = $(program_cppflags) $(CLI11_CFLAGS) $(plugin_folder_flag)

completiondir = $(datadir)/bash-completion/completions
completion_DATA = util/cli/weft_bench util/cli/weft_info util/cli/weft_run util/cli/weft_stat
CLEANFILES += $(completion_DATA)
$(completion_DATA): util/cli/completion.bash
	$(AM_V_GEN)$(MKDIR_P) $(@D) && cat $(srcdir)/util/cli/completion.bash >$@
