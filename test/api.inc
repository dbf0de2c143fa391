if HAVE_CMOCKA
# Checks, and the main() of every test program. Knows nothing of libfabric.
check_LTLIBRARIES += test/libsupport.la
test_libsupport_la_SOURCES = test/support/check.cc test/support/check.h test/support/runner.cc
test_libsupport_la_CPPFLAGS = $(CMOCKA_CFLAGS)
test_libsupport_la_LIBADD = $(CMOCKA_LIBS)
endif
