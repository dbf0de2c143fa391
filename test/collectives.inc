# Collectives, and the extension.
if HAVE_CMOCKA
api_tests += test/collectives_test

test_collectives_test_SOURCES = \
	test/api/collectives/failures.cc \
	test/api/collectives/groups.cc \
	test/api/collectives/members.cc \
	test/api/collectives/members.h \
	test/api/collectives/queries.cc \
	test/api/collectives/results.cc \
	test/api/collectives/strided.cc
test_collectives_test_CPPFLAGS = $(api_cppflags)
test_collectives_test_LDADD = test/libharness.la
# Its time goes to the plugin and the references, so optimizing would only slow the build.
$(test_collectives_test_OBJECTS): CXXFLAGS += -O0
endif
