EXTRA_DIST += util/package/cross.sh util/package/deb.sh util/package/link_components.sh \
	util/package/weft.pc.in util/package/weft.spec.in util/package/weftgroup.pc.in weft.spec

fill_in = sed -e 's|@prefix[@]|$(prefix)|; s|@libdir[@]|$(libdir)|; s|@includedir[@]|$(includedir)|' \
	-e 's|@PACKAGE_VERSION[@]|$(PACKAGE_VERSION)|'

# They are written as they are installed, since "make install" can be given other folders.
pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_names = weft
if HAVE_GROUP
pkgconfig_names += weftgroup
endif
install-data-local:
	$(MKDIR_P) '$(DESTDIR)$(pkgconfigdir)'
	for name in $(pkgconfig_names); do \
		file='$(DESTDIR)$(pkgconfigdir)'/$$name.pc; \
		$(fill_in) $(srcdir)/util/package/$$name.pc.in >"$$file" && chmod 644 "$$file" || exit; \
	done
uninstall-local:
	for name in $(pkgconfig_names); do rm -f '$(DESTDIR)$(pkgconfigdir)'/$$name.pc; done

# At the top of the tarball, where "rpmbuild -ta" looks for it.
CLEANFILES += weft.spec
weft.spec: util/package/weft.spec.in configure.ac
	$(AM_V_GEN)$(fill_in) $(srcdir)/util/package/weft.spec.in >$@

CLEANFILES += weft_$(PACKAGE_VERSION)_*.deb
.PHONY: deb
deb: all
	@MAKE='$(MAKE)' $(srcdir)/util/package/deb.sh $(PACKAGE_VERSION)
