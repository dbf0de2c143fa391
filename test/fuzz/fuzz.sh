#!/usr/bin/env bash
# Builds the libFuzzer targets under ASan and UBSan, and runs each from its seeds.
#
# Usage: [WEFT_FUZZ_SECONDS=600] WEFT_BUILD=FOLDER test/fuzz/fuzz.sh [TARGET...]
#
# The programs, and any input that made one fail, stay in FOLDER/build-fuzz. Give such an input to
# its program to see the failure again.
set -euo pipefail
[[ -z ${WEFT_BUILD:-} ]] || WEFT_BUILD=$(realpath "$WEFT_BUILD")
. "$(dirname "$0")/../support/lib.sh"

# What each target needs of the provider.
declare -A parts=(
    [frames]='engine/*.cc engine/*/*.cc
        wire/outbox.cc mem/atomics.cc mem/host_locks.cc
        mem/layout.cc base/log.cc mem/strided_memory.cc
        mem/device/device*.cc mem/device/import_cache.cc mem/device/p*.cc'
    [handshake]='wire/handshake.cc wire/session_key.cc wire/name.cc base/os/ip_address.cc'
    [name]='wire/name.cc base/os/ip_address.cc cm/peers/address_format.cc'
    [packets]='link/verbs/one_sided/remote_keys.cc'
    [ring]='link/shm/writer.cc link/shm/copier.cc'
    [stripes]='wire/stripe_reader.cc'
)
(($# > 0)) || set -- frames handshake name packets ring stripes
seconds=${WEFT_FUZZ_SECONDS:-5}
programs=$build/build-fuzz
sanitizers=-fsanitize=fuzzer,address,undefined

need clang++
clang++ -x c++ "$sanitizers" -o probe - 2>log \
    <<<'extern "C" int LLVMFuzzerTestOneInput() { return 0; }' ||
    lacking "clang has no runtime for libFuzzer, ASan or UBSan (Debian: libclang-rt-dev)"

# A short run is over sooner unoptimized. clang 14 does not define the macro by which pools tell
# ASan of their free cells.
options=(-std=c++20 "-O$((seconds >= 30))" -gline-tables-only -fno-omit-frame-pointer
    "$sanitizers" -fno-sanitize-recover=all -D__SANITIZE_ADDRESS__=1 -D_GLIBCXX_ASSERTIONS
    -I"$top/include" -I"$top/prov/weft" -I"$top/test")
read -ra libraries <<<"$(pkg-config --cflags --libs libfabric libsodium)"

# One translation unit for each target compiles in half the time.
for target; do
    [[ -v parts[$target] ]] || die "$target is not a target; give any of: ${!parts[*]}"
    # shellcheck disable=SC2086 # the parts are patterns
    (cd "$top/prov/weft" && printf '#include "%s"\n' ${parts[$target]} base/bytes.cc base/text.cc \
        base/os/fd.cc base/os/fork_handler.cc support/check.cc fuzz/entry.cc "fuzz/$target.cc") >"$target.cc"
done
mkdir -p "$programs"
printf '%s\n' "$@" | xargs -P "$(nproc)" -I '{}' \
    clang++ "${options[@]}" '{}.cc' -o "$programs/{}" "${libraries[@]}" -latomic

fuzz() {
    local target=$1
    mkdir "$target"
    WEFT_FUZZ_CORPUS=$target "$programs/$target" "$target" -max_len=4096 -timeout=20 \
        -max_total_time="$seconds" -seed="${WEFT_SOAK_SEED:-0}" \
        -artifact_prefix="$programs/$target-" 2>"$target.log" ||
        die "$target has a finding: $(tail -n 100 "$target.log")"
    echo "$target: $(grep -o 'cov: .* corp: [0-9]*' "$target.log" | tail -n 1). $(tail -n 1 "$target.log")"
}

: >log
printf '%s\n' "$@" | in_parallel fuzz programs seconds
