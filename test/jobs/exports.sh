#!/usr/bin/env bash
# The plugin is loaded into other people's processes, so it exports its entry point alone.
set -euo pipefail
. "$(dirname "$0")/lib.sh"

exports=$(nm --dynamic --defined-only --format=just-symbols "$FI_PROVIDER_PATH/libweft-fi.so")
[[ $exports == fi_prov_ini ]] || die "the plugin exports: $exports"
