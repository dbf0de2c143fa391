# Device memory. "make check" has only a stand-in for the driver, and "make check-gpu" runs the same
# cases on a GPU.
EXTRA_DIST += test/device/on_stand_in.sh test/device/run.sh

if HAVE_CMOCKA
# -rpath makes libtool build it shared.
check_LTLIBRARIES += test/device/libcuda.la
test_device_libcuda_la_SOURCES = \
	test/device/stand_in/contexts.cc \
	test/device/stand_in/memory.cc \
	test/device/stand_in/open_mpi.cc \
	test/device/stand_in/state.h \
	test/device/stand_in/streams.cc
test_device_libcuda_la_CPPFLAGS = -I$(srcdir)/test
test_device_libcuda_la_LDFLAGS = -version-info 1 -rpath $(libdir)
endif
