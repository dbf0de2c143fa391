#!/usr/bin/env bash
# Debian 13's Open MPI 5 on an older Debian. It is unpacked in WEFT_CACHE, and nothing is installed.
# conda-forge's build has no headers for components, and this one has.
#
# Usage: util/scripts/debian13.sh unpack
#        util/scripts/debian13.sh flags             prints configure's variables, if it is unpacked
#        util/scripts/debian13.sh run COMMAND...    with its /usr in the place of this host's
set -euo pipefail
. "$(dirname "$0")/common.sh"

root=$cache/debian13
programs=(openmpi-bin bash dash coreutils libsodium23 libatomic1)
headers=(libopenmpi-dev libpmix-dev) # without the compilers that they depend on
stamp="${programs[*]} ${headers[*]}"

is_unpacked() {
    [[ -f $root/weft-packages && $(<"$root/weft-packages") == "$stamp" ]]
}

unpack() {
    local mirror
    # shellcheck disable=SC2016 # The variable is apt's.
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Component: main' \
        "Release: $(. /etc/os-release && echo "$VERSION_CODENAME")" | sed -n 1p)
    [[ -n $mirror ]] || die "apt has no mirror of Debian"
    heading "Unpacking Debian 13's Open MPI into $root"
    private_apt "$root" -o "Dir::Etc::SourceList=$root/apt/trixie.list" -o Dir::Etc::SourceParts=-
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" \
        >"$root/apt/trixie.list"
    unpack_packages "$root" "${programs[@]}"
    (cd "$root/apt" && quietly "${apt[@]}" download "${headers[@]}")
    find "$root/apt" -maxdepth 1 -name '*.deb' -exec dpkg-deb --extract {} "$root" \;
    rm -rf "$root/apt"
    echo "$stamp" >"$root/weft-packages"
}

case ${1:-} in
unpack) is_unpacked || unpack ;;
flags)
    is_unpacked || exit 0
    lib=$(echo "$root"/usr/lib/*-linux-*)
    echo "OMPI5_CFLAGS=-I$lib/openmpi/include -I$lib/openmpi/include/openmpi -I$lib/pmix2/include"
    echo "OMPI5_LIBS=-Xlinker $lib/libmpi.so.40"
    ;;
run)
    is_unpacked || die "Debian 13 is missing: run util/scripts/debian13.sh unpack"
    unshare=(unshare --mount)
    ((EUID == 0)) || unshare+=(--map-root-user)
    # shellcheck disable=SC2016 # The variables are the inner shell's.
    exec "${unshare[@]}" sh -c 'mount --bind "$0/etc/openmpi" /etc/openmpi &&
        mount --bind "$0/usr" /usr && exec "$@"' "$root" "${@:2}"
    ;;
*) die "usage: debian13.sh unpack | flags | run COMMAND..." ;;
esac
