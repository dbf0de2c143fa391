#!/usr/bin/env bash
# Runs one linter on the whole tree. "make lint" runs them all, with the right flags.
#
# Every check of clang-tidy sees every file, but the analyzer follows only some of the paths through
# each function. "make lint-tidy TIDY_DEEP=FOLDER" takes that folder alone, at the analyzer's full depth.
#
# Usage, in a configured build folder: util/scripts/lint.sh format | python | shell | includes FLAG... | tidy FLAG...
#
# The last two take util/torch/ only if $TORCH_CFLAGS has its flags.
set -euo pipefail
. "$(dirname "$0")/common.sh"

# sources FIND_TEST...
sources() {
    find "$top/include" "$top/prov" "$top/test" "$top/util" -type f \( "$@" \) -print0
}

# tidy FILE [COMPILER_FLAG...]
tidy() {
    local depth=(-Xclang -analyzer-config -Xclang max-nodes=3000)
    [[ -z ${TIDY_DEEP:-} ]] || depth=()
    [[ $1 != */util/torch/* ]] || set -- "$@" "${torch_flags[@]}"
    timeout 1200 "$clang_tidy" --quiet --config-file="$top/.clang-tidy" "$1" -- \
        "${@:2}" "${flags[@]}" "${depth[@]}" -Wno-deprecated-declarations # as libstdc++ 12 uses its own
}

# tidy_group FILE...: takes them as one file, since the analyzer starts only from the main one.
# That can only acquit them. Those in which anything is found are judged one by one, so that
# findings name real lines and none comes from the merging.
tidy_group() {
    local unit=$scratch/$1 found lines file end=0 start rest=() status=0
    if (($# == 1)); then
        tidy "$top/$1"
        return
    fi
    mkdir -p "${unit%/*}"
    (cd "$top" && awk 1 "$@") >"$unit"
    # By default, the analyzer does not start from a function that it has met in a caller.
    found=$(tidy "$unit" -iquote "$top/${1%/*}" -Xclang -analyzer-inlining-mode=all 2>&1) && return

    lines=$(grep -F "$unit:" <<<"$found" | sed -nE 's/.*\.cc:([0-9]+):[0-9]+: .*/\1/p') || true
    for file; do
        start=$end end=$((end + $(grep -c '' "$top/$file")))
        if awk "\$1 > $start && \$1 <= $end" <<<"$lines" | grep . >/dev/null; then
            echo "Something was found in $file among its neighbours, so it is checked alone"
            tidy "$top/$file" || status=1
        else
            rest+=("$file")
        fi
    done
    if ((${#rest[@]} == $#)); then # It is all in headers.
        echo "$found"
        return 1
    fi
    ((status == 0)) && { ((${#rest[@]} == 0)) || tidy_group "${rest[@]}"; }
}

# Prints every translation unit once, in merge.sh's groups. The largest come first, so that
# parallel runs end together.
tidy_groups() {
    local groups files
    groups=$("$util/scripts/merge.sh" list)
    cd "$top"
    {
        echo "$groups"
        find prov test util -type f \( "${translation_units[@]}" \) |
            grep -vxFf <(tr ' ' '\n' <<<"$groups") | grep -v ^util/torch/
    } | while read -ra files; do
        ((${#files[@]} == 0)) || echo "$(cat "${files[@]}" | wc -c) ${files[*]}"
    done | sort -nr | cut -d ' ' -f 2-
}

# A merged build does not notice a missing #include, and a user's would. The standard headers are
# most of each file, or else PyTorch's, so they are parsed once for all.
parse_alone() {
    local common=(-include-pch "$scratch/standard.pch")
    [[ $1 != */util/torch/* ]] || common=(-include-pch "$scratch/torch.pch" "${torch_flags[@]}")
    clang++ "${flags[@]}" "${common[@]}" -fsyntax-only -w "$1"
}

# precompile NAME [COMPILER_FLAG...]: the header that comes on stdin.
precompile() {
    cat >"$scratch/$1.h"
    clang++ "${flags[@]}" "${@:2}" -fpch-instantiate-templates -x c++-header "$scratch/$1.h" \
        -o "$scratch/$1.pch"
}

read -ra torch_flags <<<"${TORCH_CFLAGS:-}"
translation_units=(-name '*.cc' -o -name '*.cpp')

case ${1:-} in
format)
    sources "${translation_units[@]}" -o -name '*.h' | xargs -0 clang-format --dry-run --Werror
    ;;
tidy)
    flags=("${@:2}") scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    # That of conda.sh has more checks, and takes half the time since it skips the system's headers.
    clang_tidy=$(PATH=$cache/tidy/bin:$PATH command -v clang-tidy) || die "clang-tidy is not installed"
    tidy_groups | grep "^${TIDY_DEEP:-}" | in_parallel tidy_group clang_tidy top scratch flags torch_flags 2>&1 |
        sed '/^[0-9]* warnings\? generated\.$/d'
    ;;
includes)
    flags=("${@:2}") scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    grep -rhE '^#include <[a-z_]+>' "$top/prov" | sort -u | precompile standard
    ((${#torch_flags[@]} == 0)) ||
        precompile torch "${torch_flags[@]}" <<<'#include <torch/csrc/distributed/c10d/Backend.hpp>'
    "$util/scripts/merge.sh" list | tr ' ' '\n' | sed "s|^|$top/|" |
        in_parallel parse_alone scratch flags torch_flags
    ;;
python)
    [[ -x $torch_python ]] || die "the linters for Python are missing; util/scripts/conda.sh installs them"
    cd "$top"
    "$torch_python" -m ruff format --no-cache --check --quiet test util
    "$torch_python" -m ruff check --no-cache --quiet test util
    "$torch_python" -m mypy --cache-dir=/dev/null --no-error-summary util/{compare,examples,torch}
    ;;
shell)
    sources -name '*.sh' -o -name '*.bash' |
        xargs -0 shellcheck --external-sources --source-path=SCRIPTDIR "$top/.ci/run"
    ;;
*) die "usage: lint.sh format | python | shell | includes FLAG... | tidy FLAG..." ;;
esac
