#!/usr/bin/env bash
# The manual has every setting, counter and option, and passes mandoc. The programs complete in bash.
set -euo pipefail
. "$(dirname "$0")/../support/tools_lib.sh"

need mandoc
pages=("$build"/man/*.[1-8])
[[ -f ${pages[0]} ]] || lacking "the pages were not built; they need lowdown"
mandoc -Tlint "${pages[@]}"

(cd "$build" && "$util/scripts/manual.sh") | diff "$top/man/fi_weft.7.md" - ||
    die "the settings in fi_weft(7) are not the plugin's; run make update-manual"

# describes PAGE WORD...: each starts a cell of a table there, or follows a comma in one.
describes() {
    local word
    (($# > 3)) || die "too few words were found for $1: ${*:2}"
    for word in "${@:2}"; do
        grep -Eq -- "^\\| (\`[^|]*\`, )*\`${word}[\` ]" "$top/man/$1.md" || die "$1 lacks $word"
    done
}

FI_LOG_LEVEL=info exits 0 weft_bench --tests latency --rounds 1 --turn 1ms weft
mapfile -t counters < <(grep -m 1 ' link shm: ' log | grep -oE '[a-z_]+=' | tr -d =)
describes fi_weft.7 "${counters[@]}"

# completes WORD...: prints what bash offers for the last.
completes() {
    "$(complete -p "$1" | grep -oE ' _weft[a-z_]*' | tr -d ' ')" "$1" "${*: -1}" "${*: -2:1}"
    printf '%s\n' "${COMPREPLY[@]}"
}

programs=(weft_bench weft_info weft_run weft_stat)
[[ ! -x $build/util/weft_verbs_report ]] || programs+=(weft_verbs_report) # It needs libibverbs.
for program in "${programs[@]}"; do
    exits 0 "$program" --version
    says "^$program [0-9]+\\.[0-9]+"
    exits 2 "$program" --no-such-option
    exits 0 "$program" --help
    mapfile -t options < <(grep -E '^ +-' out | grep -oE -- '^ +[^ ]+' | grep -oE -- '--?[a-z0-9-]+')
    describes "$program.1" "${options[@]}"

    # shellcheck source=../../util/cli/completion.bash
    . "$build/util/cli/$program"
    [[ $(completes "$program" --ver) == --version ]] || die "$program --ver does not complete"
done
[[ $(completes weft_bench --tests latency,ban) == latency,bandwidth ]] || die "tests do not complete"
[[ $(completes weft_info --hint tx_attr.inj) == tx_attr.inject_size ]] || die "hints do not complete"
