#!/usr/bin/env bash
# clang builds weft with no warning and links it to libfabric 2.6, and the contract suite passes.
#
# conda-forge has only that library, so the headers are the system's, unless WEFT_FABRIC_HEADERS
# names a folder with another rdma/.
set -euo pipefail
. "$(dirname "$0")/../support/lib.sh"

need clang++
use_libfabric conda
libraries=$cache/openmpi5/lib

"$util/scripts/build.sh" clang --enable-werror CXX=clang++ CXXFLAGS=-O2 \
    "FABRIC_CFLAGS=-I${WEFT_FABRIC_HEADERS:-/usr/include}" \
    "FABRIC_LIBS=-L$libraries -l:libfabric.so.1" "LDFLAGS=-Wl,-rpath-link,$libraries" \
    -- --keep-going all test/contract_test
unset FI_PROVIDER
FI_PROVIDER_PATH=$PWD/clang/prov/weft/.libs "${with_libfabric[@]}" clang/test/contract_test
