#!/usr/bin/env bash
# The tarball of "make dist" has every source file, script and page.
set -euo pipefail
. "$(dirname "$0")/../support/lib.sh"

# shellcheck disable=SC2016 # The variables are make's.
MAKEFLAGS='' make --silent -C "$build" list-known --eval \
    'list-known: ; @: $(foreach file,$(DISTFILES) $(BUILT_SOURCES),$(info $(file)))' >known

kinds='cc|h|py|sh|bash|md|txt|in|map|awk|jq|gnuplot|fbs|proto|svg'
(cd "$top" && find include man prov test util -regextype egrep -regex ".*\\.($kinds)") >present
[[ -s present ]] || die "no source file was found"
missing=$(grep -vxFf known present) || true
[[ -z $missing ]] || die "no Makefile.inc names these: $missing"
