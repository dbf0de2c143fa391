#!/usr/bin/env bash
# Mirrors the source tree with neighbouring files merged, for the sanitizers and clang-tidy, which
# otherwise spend most of their time on the same headers again and again. The first file of a group
# holds the text of all, and the others are empty. Everything else is a link to the original.
#
# Usage, in a configured build folder: util/merge.sh MIRROR COMPILER_COMMAND...
set -euo pipefail
. "$(dirname "$0")/common.sh"

(($# >= 2)) || die "usage: merge.sh MIRROR COMPILER_COMMAND..."
mirror=$(realpath --canonicalize-missing "$1")
compiler=("${@:2}")
largest_group=12 # Larger ones save little more, and leave cores idle at the end.

# Prints "TARGET SOURCE..." for each program and library.
targets() {
    # shellcheck disable=SC2016 # The variables are make's.
    MAKEFLAGS='' make --silent list-sources --eval \
        'list-sources: ; @: $(foreach v,$(filter %_SOURCES,$(.VARIABLES)),$(info $v $($v)))' |
        grep -v '^DIST_SOURCES '
}

# Prints one group a line: files of one folder that are linked into the very same targets.
groups() {
    targets | awk '
        { for (i = 2; i <= NF; i++) if ($i ~ /\.cc$/) owners[$i] = owners[$i] "," $1 }
        END {
            for (file in owners)
                print substr(file, 1, match(file, "[^/]*$") - 1) owners[file], file
        }' | LC_ALL=C sort | awk -v largest=$largest_group '
        NR > 1 { printf ($1 == key && size < largest) ? " " : "\n" }
        $1 != key || size == largest { key = $1; size = 0 }
        { printf "%s", $2; size++ }
        END { print "" }'
}

# concatenate FILE...: messages and backtraces still name the original lines.
concatenate() {
    (cd "$top" && awk 'FNR == 1 { printf "#line 1 \"%s/%s\"\n", ENVIRON["PWD"], FILENAME } 1' "$@")
}

# merge FILE...: those that do not compile with the rest, as when private names clash, stay apart.
merge() {
    local errors file rest=()
    (($# > 1)) || return 0
    if errors=$(concatenate "$@" | LC_ALL=C "${compiler[@]}" -w -fsyntax-only \
        -iquote "$top/${1%/*}" -x c++ - 2>&1); then
        for file; do
            rm "$mirror/$file"
            touch "$mirror/$file"
        done
        concatenate "$@" >"$mirror/$1"
        return
    fi
    for file; do
        if grep -qE "/$file:[0-9:]+ +(error:|required from)" <<<"$errors"; then
            echo "$file is not merged with its neighbours"
        else
            rest+=("$file")
        fi
    done
    ((${#rest[@]} == $#)) || merge "${rest[@]}"
}

rm -rf "$mirror"
mkdir -p "$mirror"
for entry in "$top"/* "$top"/.clang-tidy; do
    if [[ -f $entry || ${entry##*/} =~ ^(build-aux|man|prov|test|util)$ ]]; then
        cp --recursive --symbolic-link "$entry" "$mirror"
    fi
done

# A full run takes every file on its own.
[[ ${WEFT_TEST_FULL:-} == 1 ]] || groups | in_parallel merge top mirror compiler
