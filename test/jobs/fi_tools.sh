#!/usr/bin/env bash
# libfabric's own programs: fi_info lists weft first, and fi_pingpong passes on each link.
set -euo pipefail
. "$(dirname "$0")/lib.sh"

need fi_info fi_pingpong ss
use_libfabric "${1:-system}"

job "${with_libfabric[@]}" fi_info
[[ $(head -n 1 out) == "provider: weft" ]] || die "weft itself is not listed first"

for link in shm tcp; do
    use_link $link
    for mode in msg tagged; do
        job "${with_libfabric[@]}" "$util/pingpong.sh" -m $mode -S all -I "$(sized 2 100)"
        expect_traffic 2 $link
    done
done
