# shellcheck shell=bash
# Completes weft's programs. Their options and tests come from --help.

_weft() {
    local word=$2 previous=$3 help choices=
    help=$("$1" --help 2>/dev/null) || return
    case $previous in
    -t | --tests) choices=$(sed -nE 's/.*--tests LIST +Of ([^(]*).*/\1/p' <<<"$help" | sed 's/,\| and//g') ;;
    --matching) choices="masked exact untagged" ;;
    --threading) choices="domain completion safe" ;;
    --hint) choices=$("$1" --list-hints) ;;
    --plot | -o | --output | --remote-program)
        mapfile -t COMPREPLY < <(compgen -f -- "$word")
        return
        ;;
    --connect)
        mapfile -t COMPREPLY < <(compgen -A hostname -- "$word")
        return
        ;;
    *)
        if [[ $word == -* ]]; then
            choices=$(grep -E '^ +-' <<<"$help" | grep -oE -- '--[a-z-]+')
        elif [[ $1 == *weft_bench ]]; then
            choices="weft shm tcp verbs floor:line floor:socket floor:memcpy"
        elif [[ $1 == *weft_verbs_report ]]; then
            choices=$(compgen -A hostname)
        elif [[ $1 == *weft_stat && " ${COMP_WORDS[*]:-} " == *" --join "* ]]; then
            mapfile -t COMPREPLY < <(compgen -f -- "$word")
            return
        elif [[ $1 == *weft_stat ]]; then
            choices=$("$1" --prometheus 2>/dev/null | sed -nE 's/.*\{pid="([0-9]+)".*/\1/p' | sort -u)
        fi
        ;;
    esac
    # The last item of a list.
    local earlier=${word%"${word##*,}"}
    mapfile -t COMPREPLY < <(compgen -P "$earlier" -W "$choices" -- "${word##*,}")
}

# What follows weft_run's launcher is mostly files, which bash completes itself.
_weft_run() {
    COMPREPLY=()
    case $3 in
    --syntax) mapfile -t COMPREPLY < <(compgen -W "sh tcl lua" -- "$2") ;;
    "$1" | --env | sh | tcl | lua)
        if [[ $2 == -* ]]; then _weft "$@"; else mapfile -t COMPREPLY < <(compgen -c -- "$2"); fi
        ;;
    esac
}

complete -F _weft weft_bench weft_info weft_stat weft_verbs_report
complete -o default -F _weft_run weft_run
