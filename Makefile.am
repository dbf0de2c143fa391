ACLOCAL_AMFLAGS = -I build-aux/m4
AM_CPPFLAGS = -I$(srcdir)/include -I$(srcdir)/prov/weft $(FABRIC_CFLAGS)
AM_CXXFLAGS = $(WEFT_CXXFLAGS)
AR_FLAGS = cr
ARFLAGS = cr

bin_PROGRAMS =
check_PROGRAMS =
EXTRA_PROGRAMS =
check_LTLIBRARIES =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST = README.md NEWS .clang-format .clang-tidy .ci/run \
	util/check.sh util/demo.sh util/mpi.sh util/packages.sh \
	util/scripts/build.sh util/scripts/common.sh util/scripts/conda.sh util/scripts/debian13.sh \
	util/scripts/lint.sh util/scripts/manual.sh util/scripts/merge.sh util/scripts/pingpong.sh util/scripts/results.sh \
	util/scripts/stages.sh util/scripts/traffic.sh

rdmaincludedir = $(includedir)/rdma
rdmainclude_HEADERS = include/rdma/fi_ext_weft.h
weftincludedir = $(includedir)/weft
weftinclude_HEADERS = include/weft/page.h

include prov/weft/Makefile.inc
EXTRA_DIST += util/bench/mpi_player.cc util/cli/completion.bash
if HAVE_PROGRAMS
include util/cli/Makefile.inc
include util/bench/Makefile.inc
include util/info/Makefile.inc
include util/run/Makefile.inc
include util/stat/Makefile.inc
include util/verbs_report/Makefile.inc
endif
include util/ompi/Makefile.inc
include util/package/Makefile.inc
include util/compare/Makefile.inc
include util/group/Makefile.inc
include util/torch/Makefile.inc
include util/examples/Makefile.inc
include man/Makefile.inc
include test/Makefile.inc

# One set of flags that parses every file but those on PyTorch. Open MPI 5 comes first, since its components
# have all the code of the others and more.
tidy_flags = $(DEFS) -I. $(OMPI5_CFLAGS) $(OMPI4_CFLAGS) $(AM_CPPFLAGS) -I$(srcdir)/test $(SODIUM_CFLAGS) $(CLI11_CFLAGS) \
	$(HWLOC_CFLAGS) $(VERBS_CFLAGS) $(JSON_CFLAGS) $(CMOCKA_CFLAGS) $(WEFT_CXXFLAGS) -DOMPI_SKIP_MPICXX \
	-I$(srcdir)/util $(plugin_folder_flag) -iquote $(srcdir)/util/group $(PMIX_CFLAGS)

# In a merged build, make has found the stand-ins of util/scripts/merge.sh before the sources.
dist-hook:
	cd '$(distdir)' && find prov test util -name '*.cc' | while read -r file; do \
		cp -pf '$(abs_srcdir)'/$$file $$file || exit; done

mostlyclean-local:
	rm -rf build-mpi util/torch/package

.PHONY: lint lint-format lint-includes lint-python lint-shell lint-tidy
lint: lint-format lint-includes lint-python lint-shell lint-tidy
lint-format:
	$(srcdir)/util/scripts/lint.sh format
lint-includes: config.h $(BUILT_SOURCES)
	TORCH_CFLAGS='$(TORCH_CFLAGS)' $(srcdir)/util/scripts/lint.sh includes $(tidy_flags)
lint-python:
	$(srcdir)/util/scripts/lint.sh python
lint-shell:
	$(srcdir)/util/scripts/lint.sh shell
lint-tidy: config.h $(BUILT_SOURCES)
	TORCH_CFLAGS='$(TORCH_CFLAGS)' $(srcdir)/util/scripts/lint.sh tidy $(tidy_flags)
