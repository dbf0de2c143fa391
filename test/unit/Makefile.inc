# Parts of the provider, linked without libfabric's objects around them.
scripts += test/unit/layers.sh
EXTRA_DIST += test/unit/layers.sh

if HAVE_CMOCKA
suites += test/unit_test
test_unit_test_SOURCES = \
	test/unit/copy_chooser.cc \
	test/unit/handshake.cc \
	test/unit/idleness.cc \
	test/unit/layouts.cc \
	test/unit/names.cc \
	test/unit/outbox.cc \
	test/unit/progress_lock.cc \
	test/unit/ready_list.cc \
	test/unit/reductions.cc \
	test/unit/settings.cc \
	test/unit/shm_link.cc \
	test/unit/short_floats.cc \
	test/unit/storage.cc \
	prov/weft/link/registry.cc
test_unit_test_CPPFLAGS = $(suite_cppflags)
test_unit_test_LDADD = test/libsupport.la prov/weft/libverbs.la prov/weft/libcore.la
endif
