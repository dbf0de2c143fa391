# The back end of torch.distributed. pip builds it through wheel_backend.py, and make installs none of it.
EXTRA_DIST += pyproject.toml util/torch/exports.map util/torch/torch_flags.py \
	util/torch/weft_torch/__init__.py util/torch/wheel_backend.py

if HAVE_TORCH
noinst_LTLIBRARIES += util/torch/_C.la
util_torch__C_la_SOURCES = \
	util/torch/backend.cc util/torch/backend.h \
	util/torch/clock.h \
	util/torch/communicator.cc util/torch/communicator.h \
	util/torch/completer.cc util/torch/completer.h \
	util/torch/elements.h \
	util/torch/exchanges.cc \
	util/torch/interpreter.h \
	util/torch/module.cc \
	util/torch/operation.cc util/torch/operation.h \
	util/torch/pending_writes.cc util/torch/pending_writes.h \
	util/torch/reductions.cc \
	util/torch/sparse.cc util/torch/sparse.h \
	util/torch/staging.cc util/torch/staging.h \
	util/torch/work.cc util/torch/work.h
util_torch__C_la_CPPFLAGS = -I$(srcdir)/include $(FABRIC_CFLAGS) $(TORCH_CFLAGS)
util_torch__C_la_CXXFLAGS = $(AM_CXXFLAGS) -fvisibility=hidden
# It has libweftgroup inside. The path only makes libtool link a shared object.
util_torch__C_la_LIBADD = util/group/libruntime.la
util_torch__C_la_LDFLAGS = -module -avoid-version -shared -rpath $(libdir) $(TORCH_LIBS) \
	-Wl,--version-script=$(srcdir)/util/torch/exports.map
EXTRA_util_torch__C_la_DEPENDENCIES = util/torch/exports.map

# Stages the files of the Python package, which has its own copy of the plugin.
.PHONY: torch-package
torch-package: $(BUILT_SOURCES)
	@$(MAKE) $(AM_MAKEFLAGS) util/torch/_C.la prov/weft/libweft-fi.la
	@rm -rf util/torch/package && $(MKDIR_P) util/torch/package
	@cp $(srcdir)/util/torch/weft_torch/__init__.py util/torch/.libs/_C.so \
		prov/weft/.libs/libweft-fi.so util/torch/package
	@echo '$(TORCH_VERSION)' >util/torch/package/torch_version
endif
