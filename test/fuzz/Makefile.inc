# libFuzzer targets for what peers send.
if !SANITIZED
system_scripts += test/fuzz/fuzz.sh
endif

# The script compiles them, with clang and sanitizers whatever this build uses.
EXTRA_DIST += \
	test/fuzz/application.h \
	test/fuzz/entry.cc \
	test/fuzz/frames.cc \
	test/fuzz/fuzz.sh \
	test/fuzz/guarded.h \
	test/fuzz/handshake.cc \
	test/fuzz/name.cc \
	test/fuzz/packets.cc \
	test/fuzz/ring.cc \
	test/fuzz/stripes.cc \
	test/fuzz/target.h

clean-local: clean-fuzz
.PHONY: clean-fuzz
clean-fuzz:
	rm -rf build-fuzz
