#!/usr/bin/env bash
# Installs what is missing and runs every test, with sanitizers and lint, in build-check/.
#
# Usage: util/check.sh [STAGE...]    (stages.sh lists them)
set -euo pipefail
. "$(dirname "$0")/scripts/common.sh"

"$util/scripts/conda.sh" &
"$util/packages.sh" check
wait $!
exec "$util/scripts/stages.sh" "$top/build-check" "$@"
