#!/usr/bin/env bash
# The examples in weft_ext(3) make one C program, which checks its own results on each link.
set -euo pipefail
. "$(dirname "$0")/../support/lib.sh"

need cc pkg-config

# shellcheck disable=SC2016 # The backticks are Markdown's.
sed -n '/^# EXAMPLES/,$p' "$top/man/weft_ext.3.md" | sed -n '/^```c$/,/^```$/{/^```/!p}' >examples.c
read -ra flags < <(pkg-config --cflags --libs libfabric)
cc -std=c99 -D_GNU_SOURCE -Wall -Wextra -Werror -I"$top/include" -o examples examples.c "${flags[@]}"

for link in shm tcp; do
    FI_WEFT_LINKS=$link ./examples | tee out
    grep -q "^$link carried" out || die "the examples did not run on $link"
done
