ACLOCAL_AMFLAGS = -I build-aux/m4
AM_CPPFLAGS = -I$(srcdir)/prov/weft $(FABRIC_CFLAGS)
AM_CXXFLAGS = $(WEFT_CXXFLAGS)

bin_PROGRAMS =
check_PROGRAMS =
check_LTLIBRARIES =
TESTS =
CLEANFILES =
EXTRA_DIST = README.md .clang-format .clang-tidy

include prov/weft/Makefile.inc
include util/bench/Makefile.inc
include man/Makefile.inc
include test/Makefile.inc
