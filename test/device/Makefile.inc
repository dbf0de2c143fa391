# Device memory. "make check" has only a stand-in for the driver, and "make check-gpu" runs the same
# cases on a GPU.
EXTRA_DIST += test/device/on_stand_in.sh test/device/open_mpi.sh test/device/run.sh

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
# A C library's functions carry no type for UBSan to compare with its caller's.
test_device_libcuda_la_CXXFLAGS = $(AM_CXXFLAGS) -fno-sanitize=undefined
test_device_libcuda_la_LDFLAGS = -version-info 1 -rpath $(libdir)
# It is empty: only its name tells weft that a process uses another make.
check_LTLIBRARIES += test/device/libhsa-runtime64.la
test_device_libhsa_runtime64_la_SOURCES =
test_device_libhsa_runtime64_la_LDFLAGS = -version-info 1 -rpath $(libdir)

scripts += test/device/on_stand_in.sh
soak_scripts += test/device/on_stand_in.sh
check_PROGRAMS += test/device_test
test_device_test_SOURCES = \
	test/contract/collectives/members.cc \
	test/device/arrays.cc \
	test/device/faults.cc \
	test/device/fixture.cc test/device/fixture.h \
	test/device/ipc.cc \
	test/device/negotiation.cc \
	test/device/staging.cc
test_device_test_CPPFLAGS = $(suite_cppflags)
test_device_test_LDADD = test/libharness.la
if HAVE_GROUP
test_device_test_SOURCES += test/device/group.cc
test_device_test_LDADD += util/group/libruntime.la
endif
$(test_device_test_OBJECTS): CXXFLAGS += -O0
endif

# make check-gpu [WRAPPER='compute-sanitizer OPTION...']: weft_device(7) has the options.
.PHONY: check-gpu
check-gpu: test-programs
	@$(AM_TESTS_ENVIRONMENT) $(WRAPPER) $(srcdir)/test/device/run.sh gpu all
