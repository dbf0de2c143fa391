# libweftgroup.
if HAVE_CMOCKA
if HAVE_GROUP
api_tests += test/group_test

test_group_test_SOURCES = \
	test/contract/group/exchanges.cc \
	test/contract/group/failures.cc \
	test/contract/group/joining.cc \
	test/contract/group/ranks.cc \
	test/contract/group/ranks.h \
	test/contract/group/survivors.cc \
	test/contract/group/tensors.cc \
	test/contract/group/views.cc \
	test/unit/tensor_lists.cc
test_group_test_CPPFLAGS = $(api_cppflags) -iquote $(srcdir)/util/group
test_group_test_LDADD = util/group/libruntime.la test/libharness.la
# Its time goes to the library and the plugin, so optimizing would only slow the build.
$(test_group_test_OBJECTS): CXXFLAGS += -O0
endif
endif

EXTRA_DIST += test/mpi/group_pmix.sh test/mpi/pmix_latecomer.cc
if !SANITIZED
script_tests += test/mpi/group_pmix.sh
endif
