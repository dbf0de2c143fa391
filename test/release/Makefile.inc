EXTRA_DIST += test/release/aarch64.sh test/release/clang.sh test/release/mutants.sh \
	test/release/pip.sh test/release/readme.sh test/release/run.sh

# make check-release [CHECKS=mutants]: builds the tarball in the ways that CI does not.
.PHONY: check-release
check-release: dist
	@$(srcdir)/test/release/run.sh $(distdir).tar.gz build-release $(CHECKS)

clean-local: clean-release
.PHONY: clean-release
clean-release:
	rm -rf build-release
