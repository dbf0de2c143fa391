manual_pages = man/fi_weft.7 man/weft_bench.1 man/weft_collectives.7 man/weft_endpoints.7 \
	man/weft_ext.3 man/weft_group.3 man/weft_internals.7 man/weft_mpi.7 man/weft_performance.7 \
	man/weft_rma.7 man/weft_verbs.7
EXTRA_DIST += $(manual_pages:=.md) man/speed.svg

if HAVE_LOWDOWN
man_MANS = $(manual_pages)
CLEANFILES += $(manual_pages)

$(manual_pages): $(manual_pages:=.md)
	$(AM_V_GEN)$(MKDIR_P) man && page=$(@F) && $(LOWDOWN) -s -Tman -M title=$${page%.*} \
		-M section=$${page##*.} -M source="$(PACKAGE_STRING)" -o $@ $(srcdir)/$@.md
endif
