#!/usr/bin/env bash
# Lists what "make check" found in a build folder, one line for each cmocka case or script:
# "PASS NAME", "FAIL NAME" or "SKIP NAME: REASON". The logs of the failures go to stderr.
#
# Usage: util/scripts/results.sh FOLDER
set -euo pipefail

cd "${1:?usage: results.sh FOLDER}"
find . -name '*.trs' -printf '%P\n' | sort | while read -r record; do
    test=${record%.trs}
    verdict=$(sed -n 's/^:test-result: //p' "$record")
    awk -v test="$test" -v verdict="$verdict" '
        function report(result, name) {
            print result, name
            if (result == "FAIL") {
                printf "\n== %s failed\n%s", name, output >"/dev/stderr"
                failures++
            }
            running = output = ""
        }
        /^\[ RUN      \] / { running = substr($0, 14); cases++; output = reason = ""; next }
        running && /^\[       OK \] / { report("PASS", test " " running); next }
        running && /^\[  SKIPPED \] / { report("SKIP", test " " running ": " reason); next }
        running && /^\[  FAILED  \] / { report("FAIL", test " " running); next }
        /^skipped: / && !reason { reason = substr($0, 10) }
        { output = output $0 "\n" }
        END {
            # A suite can also fail outside its cases: it may crash, or run out of time.
            if (verdict == "SKIP")
                report("SKIP", test ": " reason)
            else if (verdict != "PASS" && (running || !failures))
                report("FAIL", test (running ? " " running : ""))
            else if (!cases)
                report("PASS", test)
        }' "$test.log"
done
