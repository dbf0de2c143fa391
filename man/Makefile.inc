manual_pages = man/fi_weft.7 man/weft_bench.1 man/weft_collectives.7 man/weft_device.7 \
	man/weft_endpoints.7 man/weft_ext.3 man/weft_group.3 man/weft_info.1 man/weft_internals.7 man/weft_mpi.7 \
	man/weft_performance.7 man/weft_rma.7 man/weft_run.1 man/weft_runtimes.7 \
	man/weft_stat.1 man/weft_torch.7 man/weft_verbs.7 man/weft_verbs_report.1
EXTRA_DIST += $(manual_pages:=.md) man/polish.awk man/speed.svg

if HAVE_LOWDOWN
man_MANS = $(manual_pages)
CLEANFILES += $(manual_pages)

$(manual_pages): $(manual_pages:=.md) man/polish.awk
	$(AM_V_GEN)$(MKDIR_P) man && page=$(@F) && \
		$(LOWDOWN) -s -Tman -M title="$$(echo $${page%.*} | tr a-z A-Z)" -M section=$${page##*.} \
			-M source="$(PACKAGE_STRING)" -M date="$$(date -u -r $(srcdir)/$@.md +%F)" \
			-o $@.raw $(srcdir)/$@.md && \
		$(AWK) -f $(srcdir)/man/polish.awk $@.raw >$@ && rm $@.raw
endif

.PHONY: update-manual
update-manual: all
	$(srcdir)/util/scripts/manual.sh >man/fi_weft.new && mv man/fi_weft.new $(srcdir)/man/fi_weft.7.md
