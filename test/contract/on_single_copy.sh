#!/usr/bin/env bash
# The cases with long payloads keep the contract when the kernel copies them, which by default it
# may never do on this machine. A soak runs every case so.
set -euo pipefail

in_halves=$(realpath "$(dirname "$0")/../support/in_halves.sh")
cd "${WEFT_BUILD:?run this test through make check}/test"
export FI_WEFT_SINGLE_COPY=on
[[ ! -v WEFT_SOAK_SEED ]] || exec ./contract_test shm/
mapfile -t cases < <(./contract_test --list shm/ | grep -E 'long|large|size|order|trunc|random|clos')
exec "$in_halves" ./contract_test "${cases[@]}"
