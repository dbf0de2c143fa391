#!/usr/bin/env bash
# Installs what is missing and runs the suites and the system tests, with sanitizers and lint, in
# build-check/. CI runs this.
#
# Usage: util/check.sh [STAGE...]    (scripts/stages.sh lists them)
set -euo pipefail
. "$(dirname "$0")/scripts/common.sh"

"$util/scripts/conda.sh" &
"$util/packages.sh" check
"$util/scripts/debian13.sh" unpack
wait $!
exec "$util/scripts/stages.sh" "$top/build-check" "$@"
