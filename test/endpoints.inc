# Connected and datagram endpoints.
if HAVE_CMOCKA
check_PROGRAMS += test/endpoints_test
TESTS += test/endpoints_test

test_endpoints_test_SOURCES = \
	test/api/endpoints/datagrams.cc
test_endpoints_test_CPPFLAGS = $(api_cppflags)
test_endpoints_test_LDADD = test/libharness.la
# Its time goes to the kernel and the plugin, so optimizing would only slow the build.
$(test_endpoints_test_OBJECTS): CXXFLAGS += -O0
endif
