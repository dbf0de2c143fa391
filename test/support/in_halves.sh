#!/usr/bin/env bash
# Runs the cases of a suite two at a time, for a test that has the machine to itself.
# The second half's output follows the first's.
#
# Usage: in_halves.sh SUITE [PART_OF_A_NAME...]
set -euo pipefail

names=$("$1" --list "${@:2}")
mapfile -t odd < <(sed -n '1~2p' <<<"$names")
mapfile -t even < <(sed -n '2~2p' <<<"$names")
((${#even[@]} > 0)) || exec "$@"

later=$(mktemp)
trap 'rm -f "$later"' EXIT
status=0
"$1" "${even[@]}" &>"$later" &
"$1" "${odd[@]}" 2>&1 || status=1
wait $! || status=1
cat "$later"
exit $status
