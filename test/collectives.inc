# Collectives, and the extension.
if HAVE_CMOCKA
api_tests += test/collectives_test

test_collectives_test_SOURCES = \
	test/contract/collectives/failures.cc \
	test/contract/collectives/groups.cc \
	test/contract/collectives/members.cc \
	test/contract/collectives/members.h \
	test/contract/collectives/queries.cc \
	test/contract/collectives/results.cc \
	test/contract/collectives/strided.cc
test_collectives_test_CPPFLAGS = $(api_cppflags)
test_collectives_test_LDADD = test/libharness.la
# Its time goes to the plugin and the references, so optimizing would only slow the build.
$(test_collectives_test_OBJECTS): CXXFLAGS += -O0
endif
