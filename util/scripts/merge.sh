#!/usr/bin/env bash
# Merges neighbouring source files, since the compiler and clang-tidy otherwise spend most of their
# time on the same headers again and again. The first file of a group includes all of it, and the
# others are empty. These stand-ins go into the build folder, where make looks before the sources.
# So the private names in one folder must differ.
#
# With GCC 12 at -O2, the ten files of engine/msg/ take 17 CPU-seconds one by one, 11 with a
# precompiled header of the standard library, and 4.7 merged. ccache saves nothing in CI, which starts
# with an empty cache.
#
# Usage, in a configured build folder outside the sources:
#
#   merge.sh list     prints one group a line
#   merge.sh write    writes the stand-ins
#
# Files whose paths match the regular expression WEFT_UNMERGED stay as they are.
set -euo pipefail
. "$(dirname "$0")/common.sh"

# Prints "TARGET SOURCE..." for each program and library.
targets() {
    # shellcheck disable=SC2016 # The variables are make's.
    MAKEFLAGS='' make --silent list-sources --eval \
        'list-sources: ; @: $(foreach v,$(filter %_SOURCES,$(.VARIABLES)),$(info $v $($v)))' |
        grep -v '^DIST_SOURCES '
}

# A group is the files of one folder that are linked into the very same targets.
groups() {
    targets | awk -v unmerged="${WEFT_UNMERGED:-^$}" '
        { for (i = 2; i <= NF; i++) if ($i ~ /\.cc$/ && $i !~ unmerged) owners[$i] = owners[$i] "," $1 }
        END {
            for (file in owners)
                print substr(file, 1, match(file, "[^/]*$") - 1) owners[file], file
        }' | LC_ALL=C sort | awk '
        NR > 1 { printf $1 == key ? " " : "\n" }
        { key = $1; printf "%s", $2 }
        END { print "" }'
}

# update FILE TEXT: leaves a file that has the text alone, so that make does not compile it again.
update() {
    [[ -f $1 && $(<"$1") == "$2" ]] || echo "$2" >"$1"
}

# merge FILE...
merge() {
    local file
    mkdir -p "${1%/*}"
    # GCC takes the included files for headers, in which anonymous types are suspect.
    update "$1" "$(
        printf '%s\n' '#ifndef __clang__' '#pragma GCC diagnostic ignored "-Wsubobject-linkage"' '#endif'
        printf '#include "%s"\n' "${@/#/"$top/"}"
    )"
    for file in "${@:2}"; do
        update "$file" ''
    done
}

case ${1:-} in
list) groups ;;
write)
    [[ ! . -ef $top ]] || die "stand-ins would take the place of the sources here"
    groups | while read -ra files; do merge "${files[@]}"; done
    ;;
*) die "usage: merge.sh list | write" ;;
esac
