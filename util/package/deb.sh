#!/usr/bin/env bash
# Packs what has been built as a Debian package, with the plugin where Debian's libfabric looks, and
# the components where its Open MPI does.
#
# Usage, in a build folder: make deb
set -euo pipefail
. "$(dirname "$0")/../scripts/common.sh"

version=${1:?run this through make deb}
command -v dpkg-shlibdeps >/dev/null || die "dpkg-shlibdeps is missing; install dpkg-dev"
architecture=$(dpkg-architecture --query DEB_HOST_ARCH)
package=$PWD/weft_${version}_$architecture.deb

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
root=$scratch/debian/weft
umask 022
places=(DESTDIR="$root" prefix=/usr exec_prefix=/usr bindir=/usr/bin includedir=/usr/include
    libdir="/usr/lib/$(dpkg-architecture --query DEB_HOST_MULTIARCH)"
    datadir=/usr/share mandir=/usr/share/man)
quietly "${MAKE:-make}" install-strip "${places[@]}"
quietly "${MAKE:-make}" link-components "${places[@]}"

cd "$scratch"
find "$root" -name '*.la' -delete
find "$root" -name '*.so*' -type f -exec chmod 644 {} +
find "$root" -path '*/man/*' -type f -exec gzip -9n {} +
install -D -m 644 "$top/COPYING" "$root/usr/share/doc/weft/copyright"
install -m 644 "$top/README.md" "$top/NEWS" "$root/usr/share/doc/weft"

mkdir "$root/DEBIAN"
echo "Source: weft" >debian/control
# Only Open MPI loads the components, so the package need not depend on it.
mapfile -t binaries < <(find "$root/usr/bin" -type f &&
    find "$root" -name '*.so*' ! -name 'mca_*' -type f)
dependencies=$(dpkg-shlibdeps --warnings=0 -O "${binaries[@]}")
cat >"$root/DEBIAN/control" <<END
Package: weft
Version: $version
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-weft} <${DEBEMAIL:-root@localhost}>
Installed-Size: $(du -sk "$root/usr" | cut -f 1)
Depends: ${dependencies#*=}
Recommends: ibverbs-providers
Suggests: libfabric-dev
Enhances: openmpi-bin
Section: net
Priority: optional
Description: libfabric provider for shared memory, RDMA and TCP
 With FI_PROVIDER=weft, one endpoint reaches each peer by the best link. This
 package has the plugin, its programs and headers, libweftgroup, and
 components for Open MPI.
END
echo "activate-noawait ldconfig" >"$root/DEBIAN/triggers"
(cd "$root" && find usr -type f -exec md5sum {} +) >"$root/DEBIAN/md5sums"
quietly dpkg-deb --root-owner-group --build "$root" "$package"
echo "$package"
