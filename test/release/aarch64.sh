#!/usr/bin/env bash
# weft builds for aarch64 with no warning, and the contract suite passes under emulation.
set -euo pipefail
. "$(dirname "$0")/../support/lib.sh"

need apt-get
unset FI_PROVIDER
"$util/package/cross.sh" aarch64
