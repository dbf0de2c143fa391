manual_pages = man/fi_weft.7 man/weft_bench.1
EXTRA_DIST += $(manual_pages:=.md)

if HAVE_LOWDOWN
man_MANS = $(manual_pages)
CLEANFILES += $(manual_pages)

markdown_to_man = $(MKDIR_P) man && page=$(@F) && $(LOWDOWN) -s -Tman -M title=$${page%.*} \
	-M section=$${page\#\#*.} -M source="$(PACKAGE_STRING)" -o $@ $(srcdir)/$@.md

man/fi_weft.7: man/fi_weft.7.md
	$(AM_V_GEN)$(markdown_to_man)
man/weft_bench.1: man/weft_bench.1.md
	$(AM_V_GEN)$(markdown_to_man)
endif
