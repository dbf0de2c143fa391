#!/usr/bin/env bash
# The plugin is loaded into other people's processes, so it exports its entry point alone.
set -euo pipefail
. "$(dirname "$0")/../support/lib.sh"

exports=$(nm --dynamic --defined-only --format=just-symbols "$FI_PROVIDER_PATH/libweft-fi.so")
[[ $exports == fi_prov_ini ]] || die "the plugin exports: $exports"

# Such a process may have brought its own libstdc++, and older conda environments have release 11.
# Later compilers than GCC 12 add symbols that no source can avoid.
read -ra compiler <<<"$CXX"
release=$("${compiler[@]}" -x c++ -E -P -include cstddef - <<<_GLIBCXX_RELEASE | tail -n 1)
if ((release <= 12)); then
    imports=$(nm --dynamic --undefined-only --demangle "$FI_PROVIDER_PATH/libweft-fi.so")
    ! grep -E '@(GLIBCXX_3\.4\.[3-9][0-9]|CXXABI_1\.3\.1[4-9])' <<<"$imports" ||
        die "libstdc++ 11 lacks these"
fi
