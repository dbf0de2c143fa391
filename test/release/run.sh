#!/usr/bin/env bash
# Unpacks a tarball in FOLDER and runs its release checks, going on after a failure. Each is a script
# beside this one, and leaves its output in FOLDER/CHECK.log.
#
# Usage, through "make check-release": run.sh TARBALL FOLDER [mutants|readme|pip|clang|aarch64]...
set -euo pipefail
. "$(dirname "$0")/../../util/scripts/common.sh"

(($# >= 2)) || die "usage: run.sh TARBALL FOLDER [CHECK...]"
folder=$(realpath -m "$2")
rm -rf "$folder/source"
mkdir -p "$folder/source"
tar -C "$folder/source" -xf "$1" --strip-components=1
shift 2
(($# > 0)) || set -- mutants readme pip clang aarch64

unset MAKEFLAGS MAKELEVEL FI_PROVIDER FI_PROVIDER_PATH FI_WEFT_LINKS WEFT_SOAK_SEED
export WEFT_BUILD=$folder FI_WEFT_IFACE=lo IPATH_NO_BACKTRACE=1
trap 'jobs -p | xargs -r kill' EXIT # timeout takes a check out of the reach of Ctrl-C.

passed=0 failed=0 skipped=0
for check; do
    status=0 started=$SECONDS log=$folder/$check.log
    timeout --verbose --kill-after=10 1800 "$folder/source/test/release/$check.sh" &>"$log" </dev/null &
    wait $! || status=$?
    case $status in
    0) passed=$((passed + 1)) verdict=PASS ;;
    77) skipped=$((skipped + 1)) verdict=SKIP && tail -n 1 "$log" ;;
    *) failed=$((failed + 1)) verdict=FAIL && tail -n 60 "$log" ;;
    esac
    echo "$verdict: $check ($((SECONDS - started)) s)"
done
echo "$passed passed, $failed failed, $skipped skipped"
((failed == 0 && passed > 0))
