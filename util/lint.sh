#!/usr/bin/env bash
# Runs one linter on the whole tree. "make lint" runs all three, with the right flags.
#
# Usage: util/lint.sh format | shell | tidy COMPILER_FLAG...
set -euo pipefail
. "$(dirname "$0")/common.sh"

# sources FIND_TEST...: the largest come first, so that parallel runs end together.
sources() {
    find "$top/prov" "$top/test" "$top/util" -type f \( "$@" \) -printf '%s %p\0' |
        sort -znr | cut -zd ' ' -f 2-
}

translation_units=(-name '*.cc' -o -name '*.cpp')

case ${1:-} in
format)
    sources "${translation_units[@]}" -o -name '*.h' | xargs -0 clang-format --dry-run --Werror
    ;;
tidy)
    # Every check sees every file. A slice only follows fewer paths through each function.
    depth=()
    [[ ${WEFT_TEST_FULL:-} == 1 ]] || depth=(-Xclang -analyzer-config -Xclang max-nodes=20000)
    sources "${translation_units[@]}" |
        xargs -0 -P "$(nproc)" -I '{}' \
            timeout 600 clang-tidy --quiet '{}' -- "${@:2}" "${depth[@]}" 2>&1 |
        sed '/^[0-9]* warnings\? generated\.$/d'
    ;;
shell)
    sources -name '*.sh' |
        xargs -0 shellcheck --external-sources --source-path=SCRIPTDIR "$top/.ci/run"
    ;;
*) die "usage: lint.sh format | shell | tidy COMPILER_FLAG..." ;;
esac
