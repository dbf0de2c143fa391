if HAVE_VERBS
bin_PROGRAMS += util/weft_verbs_report
completion_DATA += util/cli/weft_verbs_report
endif
util_weft_verbs_report_SOURCES = \
	util/verbs_report/channel.cc util/verbs_report/channel.h \
	util/verbs_report/child.cc util/verbs_report/child.h \
	util/verbs_report/counters.cc util/verbs_report/counters.h \
	util/verbs_report/leader.cc util/verbs_report/leader.h \
	util/verbs_report/main.cc \
	util/verbs_report/markdown.cc util/verbs_report/markdown.h \
	util/verbs_report/partner.cc util/verbs_report/partner.h \
	util/verbs_report/steps.cc util/verbs_report/steps.h \
	util/verbs_report/survey.cc util/verbs_report/survey.h
util_weft_verbs_report_CPPFLAGS = $(program_cppflags) $(VERBS_CFLAGS)
util_weft_verbs_report_LDADD = util/libcli.a $(VERBS_LIBS) -ldl
