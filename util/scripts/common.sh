# shellcheck shell=bash
# What the scripts and the shell tests have in common. Sourced, not run.

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# shellcheck disable=SC2034 # for the scripts that source this one
util=$top/util

# Holds one folder for each conda-forge environment that conda.sh has made.
# shellcheck disable=SC2034
cache=${WEFT_CACHE:-${XDG_CACHE_HOME:-${HOME:-$top/build}/.cache}/weft}

torch_python=$cache/torch/bin/python

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

heading() {
    printf '\n== %s\n' "$*"
}

# Whether test/verbs/guest.sh runs this script.
in_guest() {
    [[ ${WEFT_TEST_GUEST:-} == 1 ]]
}

# Whether test/soak.sh runs this script.
soaking() {
    [[ -v WEFT_SOAK_SEED ]]
}

# lacking REASON: skips a test, except in CI, where nothing may be missing.
lacking() {
    [[ ${CI:-} != true ]] || die "$*"
    echo "skipped: $*"
    exit 77
}

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
    local output status=0
    output=$("$@" 2>&1) || status=$?
    ((status == 0)) || printf '%s\n' "$output" >&2
    return "$status"
}

# Makes the configure script and what it reads, unless they are up to date. Left to make, that
# would be done by several builds at once.
bootstrap() {
    local inputs=("$top"/{configure.ac,Makefile.am,man,prov,test,util})
    [[ -f $top/configure && -f $top/Makefile.in &&
        -z $(find "${inputs[@]}" -regex '.*\.\(ac\|am\|inc\)' -newer "$top/Makefile.in") ]] ||
        quietly autoreconf --install "$top"
}

# install_weft_torch FOLDER: with pip, for $torch_python, which then finds it and needs no other
# variable. It takes the extension of $WEFT_BUILD if there is one, and otherwise builds all anew.
install_weft_torch() {
    local from=()
    [[ -x $torch_python ]] || lacking "PyTorch is missing: put micromamba on PATH and run util/scripts/conda.sh"
    [[ ! -f $WEFT_BUILD/util/torch/_C.la ]] || from=(--config-settings "build-dir=$WEFT_BUILD")
    export PYTHONDONTWRITEBYTECODE=1
    MAKEFLAGS='' quietly "$torch_python" -m pip install --no-index --target "$1" "${from[@]}" "$top"
    export PYTHONPATH=$1
    unset FI_PROVIDER FI_PROVIDER_PATH IPATH_NO_BACKTRACE
}

torchrun() {
    "$torch_python" -m torch.distributed.run "$@"
}

# private_apt FOLDER OPTION...: empties the folder, and sets $apt to a command that has all its state
# there, and so takes no package for installed.
private_apt() {
    rm -rf "$1"
    mkdir -p "$1"/apt/{lists,archives}/partial
    touch "$1/apt/status"
    apt=(apt-get -o Debug::NoLocking=1 -o "Dir::State=$1/apt" -o "Dir::State::status=$1/apt/status"
        -o "Dir::Cache=$1/apt" "${@:2}")
}

# unpack_packages FOLDER PACKAGE...: after private_apt, with all that they depend on.
unpack_packages() {
    quietly "${apt[@]}" update
    quietly "${apt[@]}" install --yes --download-only --no-install-recommends "${@:2}"
    find "$1/apt/archives" -name '*.deb' -exec dpkg-deb --extract {} "$1" \;
}

# Of libfabric's log, which buries all else in a job's output, keeps the warnings that concern weft.
without_noise() {
    awk '!/^libfabric:/ || /:(weft|core):.*<warn>/' "$@"
}

# in_parallel FUNCTION VARIABLE...: calls it with the words of each line of input, on every core.
# It sees all functions, but only those variables. Makes every call, and fails if any did.
in_parallel() {
    xargs --no-run-if-empty --max-lines=1 --max-procs="$(nproc)" \
        bash -euo pipefail -c "$(declare -f; declare -p "${@:2}"); $1 \"\$@\"" "$0"
}
