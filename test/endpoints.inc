# Connected and datagram endpoints.
if HAVE_CMOCKA
api_tests += test/endpoints_test

test_endpoints_test_SOURCES = \
	test/contract/endpoints/connecting.cc \
	test/contract/endpoints/connections.cc \
	test/contract/endpoints/datagrams.cc \
	test/contract/endpoints/listening.cc \
	test/contract/endpoints/resources.cc \
	test/contract/endpoints/sharing.cc \
	test/contract/endpoints/fixture.cc \
	test/contract/endpoints/fixture.h \
	test/contract/endpoints/waits.cc
test_endpoints_test_CPPFLAGS = $(api_cppflags)
test_endpoints_test_LDADD = test/libharness.la
# Its time goes to the kernel and the plugin, so optimizing would only slow the build.
$(test_endpoints_test_OBJECTS): CXXFLAGS += -O0
endif
