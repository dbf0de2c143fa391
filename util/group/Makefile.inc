EXTRA_DIST += util/group/exports.map util/group/tensors/lists.fbs

if HAVE_GROUP
weftinclude_HEADERS += include/weft/group.h
weftgroupincludedir = $(includedir)/weft/group
weftgroupinclude_HEADERS = \
	include/weft/group/buffers.h \
	include/weft/group/element.h \
	include/weft/group/error.h \
	include/weft/group/future.h \
	include/weft/group/group.h \
	include/weft/group/serializer.h \
	include/weft/group/store.h \
	include/weft/group/tensors.h \
	include/weft/group/view.h

# All of the library, which a test also links to reach what is not exported.
noinst_LTLIBRARIES += util/group/libruntime.la
util_group_libruntime_la_SOURCES = \
	util/group/blocks.cc util/group/blocks.h \
	util/group/collectives.cc util/group/collectives.h \
	util/group/communicator.cc util/group/communicator.h \
	util/group/constants.h \
	util/group/control_channel.cc util/group/control_channel.h \
	util/group/datatypes.cc util/group/datatypes.h \
	util/group/endpoint.cc util/group/endpoint.h \
	util/group/errors.cc util/group/errors.h \
	util/group/group.cc \
	util/group/layout.cc util/group/layout.h \
	util/group/messages.cc util/group/messages.h \
	util/group/operation.cc util/group/operation.h \
	util/group/progress_engine.cc util/group/progress_engine.h \
	util/group/public_errors.cc \
	util/group/roll_call.cc util/group/roll_call.h \
	util/group/serializer.cc \
	util/group/tagged.cc util/group/tagged.h \
	util/group/tags.h \
	util/group/task.h \
	util/group/text.cc util/group/text.h \
	util/group/joining/access_policy.cc util/group/joining/access_policy.h \
	util/group/joining/bootstrap.cc util/group/joining/bootstrap.h \
	util/group/joining/environment.cc \
	util/group/joining/store_exchange.cc util/group/joining/store_exchange.h \
	util/group/joining/survivors.cc \
	util/group/joining/tracker.cc util/group/joining/tracker.h \
	util/group/joining/tracker_client.cc \
	util/group/tensors/coordinator.cc util/group/tensors/coordinator.h \
	util/group/tensors/engine.cc util/group/tensors/engine.h \
	util/group/tensors/fusion.cc util/group/tensors/fusion.h \
	util/group/tensors/lists.cc util/group/tensors/lists.h \
	util/group/tensors/registry.cc util/group/tensors/registry.h \
	util/group/tensors/tensors.cc
if HAVE_PMIX
util_group_libruntime_la_SOURCES += util/group/joining/pmix.cc
else
util_group_libruntime_la_SOURCES += util/group/joining/pmix_absent.cc
endif
# The provider's own headers are left out: the library stands on the public ones.
util_group_libruntime_la_CPPFLAGS = -I$(srcdir)/include -I$(srcdir)/util -iquote $(srcdir)/util/group \
	$(FABRIC_CFLAGS) $(FLATBUFFERS_CFLAGS) $(PMIX_CFLAGS) $(SODIUM_CFLAGS)
util_group_libruntime_la_CXXFLAGS = $(AM_CXXFLAGS) -fno-semantic-interposition
util_group_libruntime_la_LIBADD = $(FABRIC_LIBS) $(PMIX_LIBS) $(SODIUM_LIBS)

lib_LTLIBRARIES = util/group/libweftgroup.la
util_group_libweftgroup_la_SOURCES =
nodist_EXTRA_util_group_libweftgroup_la_SOURCES = linked_as_cxx.cpp
util_group_libweftgroup_la_LIBADD = util/group/libruntime.la
util_group_libweftgroup_la_LDFLAGS = -version-info 2:0:1 \
	-Wl,--version-script=$(srcdir)/util/group/exports.map
EXTRA_util_group_libweftgroup_la_DEPENDENCIES = util/group/exports.map

BUILT_SOURCES += util/group/tensors/lists.fb.h
CLEANFILES += util/group/tensors/lists.fb.h
util/group/tensors/lists.fb.h: util/group/tensors/lists.fbs
	$(AM_V_GEN)$(FLATC) --cpp --scoped-enums --filename-suffix .fb -o $(@D) \
		$(srcdir)/util/group/tensors/lists.fbs
endif
