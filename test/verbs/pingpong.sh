#!/usr/bin/env bash
# fi_pingpong passes on verbs, on RDM and MSG endpoints, with its payload checks.
set -euo pipefail
. "$(dirname "$0")/lib.sh"

need fi_pingpong ss
use_libfabric system

for mode in $(sized tagged 'msg tagged'); do
    on_adapters 2 job "$util/scripts/pingpong.sh" -m "$mode" -S all -I "$(sized 1 10)"
done
on_adapters 2 job "$util/scripts/pingpong.sh" -e msg -S "$(sized 1048576 all)" -I "$(sized 1 10)"
