# Connected and datagram endpoints.
if HAVE_CMOCKA
api_tests += test/endpoints_test

test_endpoints_test_SOURCES = \
	test/api/endpoints/connecting.cc \
	test/api/endpoints/connections.cc \
	test/api/endpoints/datagrams.cc \
	test/api/endpoints/listening.cc \
	test/api/endpoints/resources.cc \
	test/api/endpoints/sharing.cc \
	test/api/endpoints/sides.cc \
	test/api/endpoints/sides.h \
	test/api/endpoints/waits.cc
test_endpoints_test_CPPFLAGS = $(api_cppflags)
test_endpoints_test_LDADD = test/libharness.la
# Its time goes to the kernel and the plugin, so optimizing would only slow the build.
$(test_endpoints_test_OBJECTS): CXXFLAGS += -O0
endif
