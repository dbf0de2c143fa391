# libweftgroup.
if HAVE_CMOCKA
if HAVE_GROUP
api_tests += test/group_test

test_group_test_SOURCES = \
	test/api/group/exchanges.cc \
	test/api/group/failures.cc \
	test/api/group/joining.cc \
	test/api/group/ranks.cc \
	test/api/group/ranks.h \
	test/api/group/survivors.cc \
	test/api/group/tensors.cc \
	test/api/group/views.cc \
	test/unit/tensor_lists.cc
test_group_test_CPPFLAGS = $(api_cppflags) -iquote $(srcdir)/util/group
test_group_test_LDADD = util/group/libruntime.la test/libharness.la
# Its time goes to the library and the plugin, so optimizing would only slow the build.
$(test_group_test_OBJECTS): CXXFLAGS += -O0
endif
endif

EXTRA_DIST += test/jobs/group_pmix.sh test/mpi/pmix_latecomer.cc
if !SANITIZED
script_tests += test/jobs/group_pmix.sh
endif
