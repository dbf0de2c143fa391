#!/usr/bin/env bash
# A release tree builds with --without-verbs, and its plugin works and asks for no RDMA library.
set -euo pipefail
. "$(dirname "$0")/../support/lib.sh"

suite=$build/test/contract_test
[[ -x $suite ]] || lacking "the contract suite was not built; it needs cmocka"
need fi_info readelf
unset MAKEFLAGS

quietly make -C "$build" distdir distdir="$scratch/tree"
cd tree
quietly ./configure --without-verbs --enable-werror --disable-dependency-tracking CXXFLAGS=-O0

# The option only chooses among files, so none is compiled a second time. An object must be newer
# than the stamps of its folder, and a .lo than its object.
for name in .dirstamp '*.o' '*.lo'; do
    (cd "$build" && find prov -name "$name" -exec cp --parents -t "$scratch/tree" {} +)
done
make -j2 prov/weft/libweft-fi.la

export FI_PROVIDER_PATH=$PWD/prov/weft/.libs
libraries=$(readelf --dynamic "$FI_PROVIDER_PATH/libweft-fi.so" | grep NEEDED)
! grep -E 'libibverbs|librdmacm' <<<"$libraries" || die "the plugin needs an RDMA library"

unset FI_WEFT_IFACE
! FI_WEFT_LINKS=verbs fi_info >said 2>&1 || die "the plugin offers verbs"
grep '^weft: .*FI_WEFT_LINKS' said || die "the plugin does not say why it offers nothing"

"$suite" {shm,tcp}/rendezvous_begins_just_past_the_eager_limit \
    {shm,tcp}/completion_data_follows_the_last_byte_of_a_long_write
