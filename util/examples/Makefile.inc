# Programs on libweftgroup, which "make examples" and "make check" build, and one on PyTorch.
EXTRA_DIST += util/examples/agents.proto util/examples/fashion.py
examples =

if HAVE_EXAMPLES
if !SANITIZED
examples += util/examples/agents util/examples/boosting util/examples/stencil util/examples/training
check_PROGRAMS += $(examples)
endif

example_cppflags = -I$(srcdir)/include $(EXAMPLES_CFLAGS)
example_libs = util/group/libweftgroup.la $(EXAMPLES_LIBS)

util_examples_agents_SOURCES = util/examples/agents.cc
nodist_util_examples_agents_SOURCES = util/examples/agents.pb.cpp
util_examples_agents_CPPFLAGS = $(example_cppflags)
util_examples_agents_LDADD = $(example_libs)

util_examples_boosting_SOURCES = util/examples/boosting.cc util/examples/fashion.h
util_examples_boosting_CPPFLAGS = $(example_cppflags)
util_examples_boosting_LDADD = $(example_libs)

util_examples_stencil_SOURCES = util/examples/stencil.cc
util_examples_stencil_CPPFLAGS = $(example_cppflags)
util_examples_stencil_LDADD = $(example_libs)

util_examples_training_SOURCES = util/examples/training.cc util/examples/fashion.h
util_examples_training_CPPFLAGS = $(example_cppflags)
util_examples_training_LDADD = $(example_libs)

# Protobuf's code is no source of ours, and its other suffix keeps util/scripts/merge.sh away from it.
BUILT_SOURCES += util/examples/agents.pb.h
CLEANFILES += util/examples/agents.pb.cpp util/examples/agents.pb.h
util/examples/agents.pb.cpp: util/examples/agents.pb.h
util/examples/agents.pb.h: util/examples/agents.proto
	$(AM_V_GEN)$(PROTOC) -I$(srcdir) --cpp_out=. $(srcdir)/util/examples/agents.proto && \
		mv util/examples/agents.pb.cc util/examples/agents.pb.cpp
endif

.PHONY: examples
examples: all
	@test -n '$(examples)' || { echo 'the examples need libweftgroup, Protobuf and zlib'; exit 1; }
	@$(MAKE) $(AM_MAKEFLAGS) $(examples)
