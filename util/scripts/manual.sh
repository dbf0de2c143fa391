#!/usr/bin/env bash
# Prints man/fi_weft.7.md with its table of settings made afresh from the plugin's own.
#
# Usage, in a build folder: util/scripts/manual.sh, or "make update-manual" to rewrite the page
set -euo pipefail
. "$(dirname "$0")/common.sh"

# shellcheck disable=SC2016 # The backticks are Markdown's.
rows=$(env -i FI_PROVIDER_PATH="$PWD/prov/weft/.libs" util/weft_info --json | jq -r '
    .settings[] | (if .default == "" then "Empty" else "`\(.default)`" end) as $default
    | "| `\(.name)` | \($default) | \(.meaning). |"')
rows=$rows awk '
    /^#/ { is_in_section = $0 == "# RUNTIME PARAMETERS" }
    is_in_section && /^\| `/ { if (!has_printed++) print ENVIRON["rows"]; next }
    { print }' "$top/man/fi_weft.7.md"
