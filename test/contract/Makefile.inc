# What weft promises to a caller of the public API.
EXTRA_DIST += test/contract/on_contexts.sh test/contract/on_contexts_sample.sh \
	test/contract/on_libfabric2.sh test/contract/on_single_copy.sh test/contract/on_unix_link.sh

if HAVE_CMOCKA
# Reliable, connectionless endpoints, on every link.
suites += test/contract_test
scripts += test/contract/on_contexts_sample.sh test/contract/on_single_copy.sh
if !SANITIZED
system_scripts += test/contract/on_contexts.sh test/contract/on_libfabric2.sh
endif
test_contract_test_SOURCES = \
	test/contract/rdm/addressing.cc \
	test/contract/rdm/aliases.cc \
	test/contract/rdm/atomics.cc \
	test/contract/rdm/calls.cc \
	test/contract/rdm/closing.cc \
	test/contract/rdm/counters.cc \
	test/contract/rdm/deferred_work.cc \
	test/contract/rdm/failures.cc \
	test/contract/rdm/flow.cc \
	test/contract/rdm/iovecs.cc \
	test/contract/rdm/levels.cc \
	test/contract/rdm/matching.cc \
	test/contract/rdm/multi_recv.cc \
	test/contract/rdm/ordering.cc \
	test/contract/rdm/peek.cc \
	test/contract/rdm/progress.cc \
	test/contract/rdm/queues.cc \
	test/contract/rdm/random_traffic.cc \
	test/contract/rdm/regions.cc \
	test/contract/rdm/rma.cc \
	test/contract/rdm/scalable.cc \
	test/contract/rdm/shared_contexts.cc \
	test/contract/rdm/siblings.cc \
	test/contract/rdm/single_copy.cc \
	test/contract/rdm/sizes.cc \
	test/contract/rdm/triggers.cc \
	test/contract/rdm/truncation.cc \
	test/contract/rdm/waits.cc
test_contract_test_CPPFLAGS = $(suite_cppflags)
test_contract_test_LDADD = test/libharness.la $(ATOMIC_LIBS)

# The plugin once more, with a link that only this test has. -rpath makes libtool build it shared.
scripts += test/contract/on_unix_link.sh
check_LTLIBRARIES += test/contract/unix_link/libweft-fi.la
test_contract_unix_link_libweft_fi_la_SOURCES = test/contract/unix_link/link.cc
test_contract_unix_link_libweft_fi_la_CXXFLAGS = $(provider_cxxflags)
test_contract_unix_link_libweft_fi_la_LIBADD = prov/weft/libapi.la
test_contract_unix_link_libweft_fi_la_LDFLAGS = $(plugin_ldflags) -rpath $(plugindir)

# fi_getinfo, libfabric's objects, and their misuse.
suites += test/objects_test
test_objects_test_SOURCES = \
	test/contract/objects/address_vectors.cc \
	test/contract/objects/asynchronous.cc \
	test/contract/objects/getinfo.cc \
	test/contract/objects/lifetime.cc \
	test/contract/objects/misuse.cc \
	test/contract/objects/named_vectors.cc \
	test/contract/objects/nic.cc \
	test/contract/objects/one_sided_misuse.cc \
	test/contract/objects/runtimes.cc \
	test/contract/objects/unsupported.cc \
	test/contract/objects/wait_objects.cc
test_objects_test_CPPFLAGS = $(suite_cppflags)
test_objects_test_LDADD = test/libharness.la

# Connected and datagram endpoints.
suites += test/endpoints_test
test_endpoints_test_SOURCES = \
	test/contract/endpoints/connecting.cc \
	test/contract/endpoints/connections.cc \
	test/contract/endpoints/datagrams.cc \
	test/contract/endpoints/fixture.cc test/contract/endpoints/fixture.h \
	test/contract/endpoints/listening.cc \
	test/contract/endpoints/many_connections.cc \
	test/contract/endpoints/options.cc \
	test/contract/endpoints/resources.cc \
	test/contract/endpoints/shared_queue.cc test/contract/endpoints/shared_queue.h \
	test/contract/endpoints/sharing.cc \
	test/contract/endpoints/waits.cc
test_endpoints_test_CPPFLAGS = $(suite_cppflags)
test_endpoints_test_LDADD = test/libharness.la

# Collectives, and the extension.
suites += test/collectives_test
test_collectives_test_SOURCES = \
	test/contract/collectives/errors.cc \
	test/contract/collectives/failures.cc \
	test/contract/collectives/groups.cc \
	test/contract/collectives/members.cc test/contract/collectives/members.h \
	test/contract/collectives/queries.cc \
	test/contract/collectives/results.cc \
	test/contract/collectives/siblings.cc \
	test/contract/collectives/strided.cc
test_collectives_test_CPPFLAGS = $(suite_cppflags)
test_collectives_test_LDADD = test/libharness.la

# The threading models.
suites += test/threads_test
test_threads_test_SOURCES = \
	test/contract/endpoints/fixture.cc \
	test/contract/endpoints/shared_queue.cc \
	test/contract/threads/contexts.cc \
	test/contract/threads/forking.cc \
	test/contract/threads/models.cc \
	test/contract/threads/one_sided.cc \
	test/contract/threads/siblings.cc \
	test/contract/threads/threads.h \
	test/contract/threads/waiting.cc
test_threads_test_CPPFLAGS = $(suite_cppflags)
test_threads_test_LDADD = test/libharness.la

# Loads libfabric by itself, and so must not link to it.
suites += test/unloading_test
test_unloading_test_SOURCES = test/contract/unloading.cc
test_unloading_test_CPPFLAGS = $(suite_cppflags)
test_unloading_test_LDADD = test/libsupport.la

# These spend their time in the kernel and the libraries, so optimizing would only slow the build.
$(test_collectives_test_OBJECTS) $(test_endpoints_test_OBJECTS): CXXFLAGS += -O0

if HAVE_GROUP
# libweftgroup.
suites += test/group_test
test_group_test_SOURCES = \
	test/contract/group/blocks.cc \
	test/contract/group/exchanges.cc \
	test/contract/group/failures.cc \
	test/contract/group/futures.cc \
	test/contract/group/joining.cc \
	test/contract/group/ranks.cc test/contract/group/ranks.h \
	test/contract/group/stores.cc \
	test/contract/group/survivors.cc \
	test/contract/group/tensors.cc \
	test/contract/group/views.cc \
	test/unit/tensor_lists.cc
test_group_test_CPPFLAGS = $(suite_cppflags) -I$(srcdir)/util -iquote $(srcdir)/util/group
test_group_test_LDADD = util/group/libruntime.la test/libharness.la
$(test_group_test_OBJECTS): CXXFLAGS += -O0
endif
endif
