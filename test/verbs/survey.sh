#!/usr/bin/env bash
# weft_info lists the adapters, says why one is left out, and tries the verbs link between two.
set -euo pipefail
. "$(dirname "$0")/lib.sh"

info=(env PATH= "$build/util/weft_info") # It would run each MPI on PATH.

exits 0 "${info[@]}"
says '^  verbs +ok '
says '^  [^ ]+:[0-9]+ +ok +(RoCE|InfiniBand), [0-9]+ Mb/s'
if in_guest; then
    FI_WEFT_IFACE=net1 exits 0 "${info[@]}"
    says 'rxe1:1 +ok .* net1 10.77.1.1'
    says 'rxe0:1 +left out +it has no IP address that FI_WEFT_IFACE allows'
fi

"${info[@]}" --timeout 30s --listen 127.0.0.1:0 &>served &
eventually grep -q listening served
exits 0 "${info[@]}" --timeout 30s --connect "$(grep -oE '127.0.0.1:[0-9]+' served)"
says 'verbs +ok +1 MiB has arrived whole'
wait $!
