#!/usr/bin/env bash
# libfabric's own programs: fi_info lists weft first, and fi_pingpong passes with each type of
# endpoint, on each link.
set -euo pipefail
. "$(dirname "$0")/../support/lib.sh"

need fi_info fi_pingpong ss
use_libfabric "${1:-system}"

job "${with_libfabric[@]}" fi_info
[[ $(head -n 1 out) == "provider: weft" ]] || die "weft itself is not listed first"

# pingpong TYPE MODE LINK
pingpong() {
    job "${with_libfabric[@]}" "$util/scripts/pingpong.sh" -e "$1" -m "$2" -S all -I "$(sized 2 100)"
    expect_traffic 2 "$3"
}

pingpong unset msg udp
pingpong dgram tagged udp
for link in shm tcp; do
    use_link $link
    pingpong rdm tagged $link
    pingpong rdm msg $link
    for mode in msg tagged; do
        pingpong msg $mode $link
    done
done
