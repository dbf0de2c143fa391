# Open MPI's components, built once for each series. One library holds the pml, the coll and the osc,
# since they share an endpoint; links give it the three names that Open MPI looks for.
ompi_hook_sources = util/ompi/fit.cc util/ompi/fit.h util/ompi/hook.cc util/ompi/open_mpi.h \
	util/ompi/posix_threads.h
ompi_sources = \
	util/ompi/accumulate.cc util/ompi/accumulate.h \
	util/ompi/backlog.cc util/ompi/backlog.h \
	util/ompi/buffer.cc util/ompi/buffer.h \
	util/ompi/coll.cc \
	util/ompi/communicator.cc util/ompi/communicator.h \
	util/ompi/elements.cc util/ompi/elements.h \
	util/ompi/endpoint.cc util/ompi/endpoint.h \
	util/ompi/envelope.h \
	util/ompi/error.cc util/ompi/error.h \
	util/ompi/fabric.cc util/ompi/fabric.h \
	util/ompi/failures.cc util/ompi/failures.h \
	util/ompi/fit.cc \
	util/ompi/group.cc util/ompi/group.h \
	util/ompi/message_request.h \
	util/ompi/operation.h \
	util/ompi/osc.cc \
	util/ompi/peers.cc util/ompi/peers.h \
	util/ompi/pml.cc \
	util/ompi/probe.cc util/ompi/probe.h \
	util/ompi/receive.cc util/ompi/receive.h \
	util/ompi/request.cc util/ompi/request.h \
	util/ompi/revocation.cc util/ompi/revocation.h \
	util/ompi/send.cc util/ompi/send.h \
	util/ompi/short_receive.cc util/ompi/short_receive.h \
	util/ompi/threads.h \
	util/ompi/transfer.cc util/ompi/transfer.h \
	util/ompi/variables.cc util/ompi/variables.h \
	util/ompi/window.cc util/ompi/window.h
EXTRA_DIST += util/ompi/exports.map

ompi_cppflags = -I$(srcdir)/include $(FABRIC_CFLAGS) -DOMPI_SKIP_MPICXX
# Open MPI's inline functions are written for -fno-strict-aliasing.
ompi_cxxflags = $(AM_CXXFLAGS) -fvisibility=hidden -fvisibility-inlines-hidden -fno-plt \
	-fno-strict-aliasing
ompi_ldflags = -module -avoid-version -shared -Wl,--version-script=$(srcdir)/util/ompi/exports.map
ompi_series =

if HAVE_OMPI4
ompi_series += 4.1
ompi4dir = $(libdir)/weft/openmpi-4.1
ompi4_LTLIBRARIES = util/ompi/4.1/mca_hook_weft.la util/ompi/4.1/mca_pml_weft.la
endif
util_ompi_4_1_mca_hook_weft_la_SOURCES = $(ompi_hook_sources)
util_ompi_4_1_mca_hook_weft_la_CPPFLAGS = $(ompi_cppflags) $(OMPI4_CFLAGS)
util_ompi_4_1_mca_hook_weft_la_CXXFLAGS = $(ompi_cxxflags)
util_ompi_4_1_mca_hook_weft_la_LDFLAGS = $(ompi_ldflags)
util_ompi_4_1_mca_hook_weft_la_LIBADD = $(OMPI4_LIBS)
util_ompi_4_1_mca_pml_weft_la_SOURCES = $(ompi_sources)
util_ompi_4_1_mca_pml_weft_la_CPPFLAGS = $(ompi_cppflags) $(OMPI4_CFLAGS)
util_ompi_4_1_mca_pml_weft_la_CXXFLAGS = $(ompi_cxxflags)
util_ompi_4_1_mca_pml_weft_la_LDFLAGS = $(ompi_ldflags)
util_ompi_4_1_mca_pml_weft_la_LIBADD = $(OMPI4_LIBS)

if HAVE_OMPI5
ompi_series += 5.0
ompi5dir = $(libdir)/weft/openmpi-5.0
ompi5_LTLIBRARIES = util/ompi/5.0/mca_hook_weft.la util/ompi/5.0/mca_pml_weft.la
endif
util_ompi_5_0_mca_hook_weft_la_SOURCES = $(ompi_hook_sources)
util_ompi_5_0_mca_hook_weft_la_CPPFLAGS = $(ompi_cppflags) $(OMPI5_CFLAGS)
util_ompi_5_0_mca_hook_weft_la_CXXFLAGS = $(ompi_cxxflags)
util_ompi_5_0_mca_hook_weft_la_LDFLAGS = $(ompi_ldflags)
util_ompi_5_0_mca_hook_weft_la_LIBADD = $(OMPI5_LIBS)
util_ompi_5_0_mca_pml_weft_la_SOURCES = $(ompi_sources)
util_ompi_5_0_mca_pml_weft_la_CPPFLAGS = $(ompi_cppflags) $(OMPI5_CFLAGS)
util_ompi_5_0_mca_pml_weft_la_CXXFLAGS = $(ompi_cxxflags)
util_ompi_5_0_mca_pml_weft_la_LDFLAGS = $(ompi_ldflags)
util_ompi_5_0_mca_pml_weft_la_LIBADD = $(OMPI5_LIBS)

# A build folder has util/ompi/openmpi-SERIES, which looks like the installed one.
all-local: $(ompi4_LTLIBRARIES) $(ompi5_LTLIBRARIES)
	@for series in $(ompi_series); do \
		folder=util/ompi/openmpi-$$series && $(MKDIR_P) $$folder && \
		ln -sf ../$$series/.libs/mca_hook_weft.so $$folder && \
		for kind in pml coll osc; do \
			ln -sf ../$$series/.libs/mca_pml_weft.so $$folder/mca_$${kind}_weft.so || exit; \
		done || exit; \
	done
clean-local:
	rm -rf util/ompi/openmpi-*

install-data-hook:
	for series in $(ompi_series); do \
		for kind in coll osc; do \
			ln -sf mca_pml_weft.so '$(DESTDIR)$(libdir)'/weft/openmpi-$$series/mca_$${kind}_weft.so || exit; \
		done; \
	done
uninstall-hook:
	rm -f '$(DESTDIR)$(libdir)'/weft/openmpi-*/mca_*_weft.so

# For packages, after "make install": links the components into the folder of the Open MPI on PATH,
# and lists the links. A job then needs no more than FI_PROVIDER=weft.
.PHONY: link-components
link-components:
	@$(srcdir)/util/package/link_components.sh '$(DESTDIR)' '$(libdir)'
