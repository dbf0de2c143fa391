#!/usr/bin/env bash
# Runs one linter on the whole tree. "make lint" runs all three, with the right flags.
#
# Usage: util/lint.sh format | shell | tidy MIRROR COMPILER_FLAG...
#
# MIRROR is what merge.sh made.
set -euo pipefail
. "$(dirname "$0")/common.sh"

# sources FIND_TEST...: the largest come first, so that parallel runs end together.
sources() {
    find "$top/prov" "$top/test" "$top/util" -type f \( "$@" \) -printf '%s %p\0' |
        sort -znr | cut -zd ' ' -f 2-
}

# tidy FILE [COMPILER_FLAG...]
tidy() {
    # Every check sees every file. A slice only follows fewer paths through each function, and
    # fewest through those of tests, each of which would use up any allowance.
    local depth=(-Xclang -analyzer-config -Xclang max-nodes=3000)
    [[ $1 != */prov/weft/* ]] || depth[-1]=max-nodes=10000
    [[ ${WEFT_TEST_FULL:-} != 1 ]] || depth=()
    timeout 1200 clang-tidy --quiet "$1" -- "${flags[@]}" "${depth[@]}" "${@:2}"
}

# tidy_unit FILE: a merged file can only acquit. If anything is found in it, its parts are judged
# one by one, so that findings name real lines and none comes from the merging.
tidy_unit() {
    local parts part status=0
    mapfile -t parts < <(sed -n 's/^#line 1 "\(.*\)"$/\1/p' "$mirror/$1")
    if ((${#parts[@]} == 0)); then
        tidy "$top/$1"
        return
    fi
    # By default, the analyzer does not start from a function that it has met in a caller.
    tidy "$mirror/$1" -Xclang -analyzer-inlining-mode=all &>/dev/null && return
    echo "Something was found in $mirror/$1, so its parts are checked one by one"
    for part in "${parts[@]}"; do
        tidy "$part" || status=1
    done
    return $status
}

translation_units=(-name '*.cc' -o -name '*.cpp')

case ${1:-} in
format)
    sources "${translation_units[@]}" -o -name '*.h' | xargs -0 clang-format --dry-run --Werror
    ;;
tidy)
    mirror=$2 flags=("${@:3}")
    find -L "$mirror" -type f \( "${translation_units[@]}" \) ! -empty -printf '%s %P\n' |
        sort -nr | cut -d ' ' -f 2 | in_parallel tidy_unit top mirror flags 2>&1 |
        sed '/^[0-9]* warnings\? generated\.$/d'
    ;;
shell)
    sources -name '*.sh' |
        xargs -0 shellcheck --external-sources --source-path=SCRIPTDIR "$top/.ci/run"
    ;;
*) die "usage: lint.sh format | shell | tidy MIRROR COMPILER_FLAG..." ;;
esac
