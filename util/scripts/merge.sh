#!/usr/bin/env bash
# Merges neighbouring source files, since the compiler and clang-tidy otherwise spend most of their
# time on the same headers again and again. The first file of a group includes all of it, and the
# others are empty. These stand-ins go into the build folder, where make looks before the sources.
#
# Usage, in a configured build folder outside the sources:
#
#   util/scripts/merge.sh list             prints one group a line
#   util/scripts/merge.sh write FOLDER...  writes the stand-ins for what is in those folders of the tree
#   util/scripts/merge.sh separate         takes out the files that the compiler's errors on stdin blame, as
#                                  when private names clash, and fails if there are none
#
# WEFT_UNMERGED names a list of the files that were taken out, from which other builds can learn.
set -euo pipefail
. "$(dirname "$0")/common.sh"

unmerged=${WEFT_UNMERGED:-/dev/null}

# Prints "TARGET SOURCE..." for each program and library.
targets() {
    # shellcheck disable=SC2016 # The variables are make's.
    MAKEFLAGS='' make --silent list-sources --eval \
        'list-sources: ; @: $(foreach v,$(filter %_SOURCES,$(.VARIABLES)),$(info $v $($v)))' |
        grep -v '^DIST_SOURCES '
}

# A group is the files of one folder that are linked into the very same targets.
groups() {
    [[ ${WEFT_TEST_FULL:-} != 1 ]] || return 0 # A full run takes every file on its own.
    targets | awk '
        FILENAME != "-" { apart[$0]; next }
        { for (i = 2; i <= NF; i++) if ($i ~ /\.cc$/) owners[$i] = owners[$i] "," $1 }
        END {
            for (file in owners)
                if (!(file in apart))
                    print substr(file, 1, match(file, "[^/]*$") - 1) owners[file], file
        }' "$unmerged" - | LC_ALL=C sort | awk '
        NR > 1 { printf $1 == key ? " " : "\n" }
        { key = $1; printf "%s", $2 }
        END { print "" }'
}

# merge FILE...
merge() {
    local file
    mkdir -p "${1%/*}"
    for file; do
        : >"$file"
        echo "#include \"$top/$file\"" >>"$1"
    done
}

# separate ERRORS UNIT
separate() {
    local file parts rest=()
    mapfile -t parts < <(cut -d '"' -f 2 "$2")
    ((${#parts[@]} > 1)) || return 0
    for file in "${parts[@]#"$top/"}"; do
        if grep -qF "$top/$file:" <<<"$1"; then
            echo "$file" | tee --append "$unmerged"
            merge "$file"
        else
            rest+=("$file")
        fi
    done
    ((${#rest[@]} == 0 || ${#rest[@]} == ${#parts[@]})) || merge "${rest[@]}"
}

[[ ${1:-} == list || ! . -ef $top ]] || die "stand-ins would take the place of the sources here"

case ${1:-} in
list) groups ;;
write)
    groups | while read -ra files; do
        for folder in "${@:2}"; do
            [[ ${files[0]} != "$folder"/* ]] || merge "${files[@]}"
        done
    done
    ;;
separate)
    # An error in a header is blamed on the file that includes or instantiates it.
    errors=$(awk '
        /^(In file included| +) from / { trail = trail $0 "\n"; next }
        /: +required from / { print; next }
        /: (fatal )?error: / { print trail $0 }
        / (error|warning|note): / { trail = "" }')
    find . -name '*.cc' ! -empty | while read -r unit; do separate "$errors" "$unit"; done |
        sed 's/$/ is not merged with its neighbours/' | grep .
    ;;
*) die "usage: merge.sh list | write FOLDER... | separate" ;;
esac
