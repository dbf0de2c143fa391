#!/usr/bin/env bash
# weft_verbs_report passes its checks and measures every test, with this host as both sides.
set -euo pipefail
. "$(dirname "$0")/lib.sh"

printf '#!/bin/sh\nshift\nexec "$@"\n' >launcher
chmod +x launcher
export FI_WEFT_KEY=very-secret
"$build/util/weft_verbs_report" --quick --output report.md --launcher ./launcher other ||
    die "it has failed: $(<report.md)"

exits 0 cat report.md
says 'Every check passed'
says 'TCP none \| ok \| .* on verbs, 0 B on tcp'
says 'shared receive queues \| [0-9]'
says 'memory windows \| [0-9]'
(($(grep -cE '^\| [a-z-]+ \| (8 B|64 KiB|1 MiB) \| [0-9]' out) == 16)) || die "figures are missing"
! grep -E "$FI_WEFT_KEY|weft://[^.]" out || die "the report has a secret"
! in_guest || says '(rxe|siw)0 on the second host is a software device'
if on_soft_roce; then
    says '\| second host \| rxe0:1 \| rcvd_rnr_err \| [0-9]'
    says '^\| put \| 1 MiB \| [0-9].* GB/s .* GB/s .* to ' # rxm was measured too.
fi
