AC_PREREQ([2.69])
AC_INIT([weft], [0.1.0])
AC_CONFIG_SRCDIR([prov/weft/base/counters.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([build-aux/m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.14 foreign subdir-objects -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CXX
AC_LANG([C++])
AM_PROG_AR
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG

# With fused multiply-adds, a complex product would depend on the host that computes it.
WEFT_CXXFLAGS="-std=c++20 -pthread -ffp-contract=off -Wall -Wextra"
AC_MSG_CHECKING([whether $CXX supports C++20])
weft_user_CXXFLAGS=$CXXFLAGS
CXXFLAGS="$WEFT_CXXFLAGS $CXXFLAGS"
AC_COMPILE_IFELSE(
    [AC_LANG_PROGRAM([[#include <bit>
                       #include <span>]], [[return std::bit_cast<int>(0.0f);]])],
    [AC_MSG_RESULT([yes])],
    [AC_MSG_RESULT([no])
     AC_MSG_ERROR([weft needs a C++20 compiler, such as GCC 12 or clang 14])])
CXXFLAGS=$weft_user_CXXFLAGS

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes], [WEFT_CXXFLAGS="$WEFT_CXXFLAGS -Werror"])

AC_ARG_ENABLE([all-tests],
    [AS_HELP_STRING([--enable-all-tests], [make check also runs faults, MPI, tools and verbs])])
AM_CONDITIONAL([ALL_TESTS], [test "$enable_all_tests" = yes])

AC_ARG_WITH([sanitizer],
    [AS_HELP_STRING([--with-sanitizer=LIST], [build with address,undefined or with thread])],
    [], [with_sanitizer=no])
AS_IF([test "$with_sanitizer" != no],
    [WEFT_CXXFLAGS="$WEFT_CXXFLAGS -fsanitize=$with_sanitizer -fno-sanitize-recover=all"
     WEFT_CXXFLAGS="$WEFT_CXXFLAGS -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS"])
# clang does not define these as GCC does.
AS_CASE([$with_sanitizer],
    [*address*], [WEFT_CXXFLAGS="$WEFT_CXXFLAGS -D__SANITIZE_ADDRESS__=1"],
    [*thread*], [WEFT_CXXFLAGS="$WEFT_CXXFLAGS -D__SANITIZE_THREAD__=1"])
AM_CONDITIONAL([SANITIZED], [test "$with_sanitizer" != no])
AC_SUBST([WEFT_CXXFLAGS])

PKG_CHECK_MODULES([FABRIC], [libfabric >= 1.17])
PKG_CHECK_MODULES([SODIUM], [libsodium])
# It comes with GCC. Its functions have the names of built-ins, so only the library can be tried.
AC_CHECK_LIB([atomic], [main], [AC_SUBST([ATOMIC_LIBS], [-latomic])],
    [AC_MSG_ERROR([weft needs libatomic])])

AC_SEARCH_LIBS([dlopen], [dl])
# For HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING.
PKG_CHECK_MODULES([HWLOC], [hwloc >= 2.5])

AC_ARG_WITH([verbs],
    [AS_HELP_STRING([--without-verbs], [leave out the link for InfiniBand and RoCE])],
    [], [with_verbs=check])
have_verbs=no
weft_verbs_needs="libibverbs and librdmacm from rdma-core 35 or later"
AS_IF([test "$with_verbs" != no],
    [PKG_CHECK_MODULES([VERBS], [libibverbs >= 1.14.35 librdmacm >= 1.3],
        [have_verbs=yes],
        [AS_IF([test "$with_verbs" = check],
            [AC_MSG_WARN([the verbs link is left out; it needs $weft_verbs_needs])],
            [AC_MSG_ERROR([the verbs link needs $weft_verbs_needs])])])])
AM_CONDITIONAL([HAVE_VERBS], [test "$have_verbs" = yes])

AC_ARG_ENABLE([group], [AS_HELP_STRING([--disable-group], [leave out libweftgroup])],
    [], [enable_group=check])
have_group=no
weft_group_needs="FlatBuffers and its compiler, flatc"
AS_IF([test "$enable_group" != no],
    [AC_CHECK_PROG([FLATC], [flatc], [flatc])
     PKG_CHECK_MODULES([FLATBUFFERS], [flatbuffers], [test -z "$FLATC" || have_group=yes], [:])
     AS_IF([test "$have_group" = yes], [],
        [test "$enable_group" = check],
        [AC_MSG_WARN([libweftgroup is left out; it needs $weft_group_needs])],
        [AC_MSG_ERROR([libweftgroup needs $weft_group_needs])])])
AM_CONDITIONAL([HAVE_GROUP], [test "$have_group" = yes])

have_pmix=no
AS_IF([test "$have_group" = yes],
    [PKG_CHECK_MODULES([PMIX], [pmix >= 4.1.2], [have_pmix=yes],
        [AC_MSG_WARN([PMIx was not found, so groups cannot form under mpirun or srun])])])
AM_CONDITIONAL([HAVE_PMIX], [test "$have_pmix" = yes])
# Its headers are not ours to lint.
PMIX_CFLAGS=`echo " $PMIX_CFLAGS" | sed 's/ -I/ -isystem /g'`

AC_ARG_WITH([openmpi], [AS_HELP_STRING([--without-openmpi], [leave out Open MPI's components])],
    [], [with_openmpi=check])
# WEFT_OPEN_MPI(PREFIX, MODULES, MAJOR VERSION)
AC_DEFUN([WEFT_OPEN_MPI],
    [have_$1=no
     AS_IF([test "$with_openmpi" != no], [PKG_CHECK_MODULES([$1], [$2], [have_$1=yes], [:])])
     AS_IF([test "$have_$1" = yes],
        [# Its headers are not ours to lint, and the components get all else through libmpi.
         $1_CFLAGS=`echo " $$1_CFLAGS" | sed 's/ -I/ -isystem /g'`
         $1_LIBS=`echo " $$1_LIBS" | sed 's/ -lpmix//; s/ -Wl,@<:@^ @:>@*//g'`
         AC_MSG_CHECKING([whether Open MPI $3 has headers for components])
         weft_user_CPPFLAGS=$CPPFLAGS
         CPPFLAGS="$$1_CFLAGS -DOMPI_SKIP_MPICXX $CPPFLAGS"
         AC_PREPROC_IFELSE([AC_LANG_SOURCE([[#include "$srcdir/util/ompi/open_mpi.h"]])],
            [], [have_$1=no])
         CPPFLAGS=$weft_user_CPPFLAGS
         AC_MSG_RESULT([$have_$1])])
     # Open MPI has no sanitizer, so it could not load them.
     AM_CONDITIONAL([HAVE_$1], [test "$have_$1" = yes && test "$with_sanitizer" = no])])
WEFT_OPEN_MPI([OMPI4], [ompi-c >= 4.1 ompi-c < 4.2], [4.1])
WEFT_OPEN_MPI([OMPI5], [ompi-c >= 5.0 ompi-c < 5.1 pmix], [5.0])
weft_openmpi_needs="Open MPI 4.1 or 5.0 with the headers of --with-devel-headers"
AS_IF([test "$with_openmpi" = no || test "$have_OMPI4$have_OMPI5" != nono], [],
    [test "$with_openmpi" = check],
    [AC_MSG_WARN([Open MPI's components are left out; they need $weft_openmpi_needs])],
    [AC_MSG_ERROR([Open MPI's components need $weft_openmpi_needs])])

AC_ARG_WITH([torch],
    [AS_HELP_STRING([--with-torch=PYTHON], [build the back end for that Python's PyTorch, as pip does])],
    [], [with_torch=no])
AS_IF([test "$with_torch" != no],
    [AS_IF([test "$have_group" = yes], [], [AC_MSG_ERROR([PyTorch's back end needs libweftgroup])])
     AS_IF([test "$with_torch" = yes], [with_torch=python3])
     AC_MSG_CHECKING([for PyTorch])
     weft_torch_flags=`"$with_torch" "$srcdir/util/torch/torch_flags.py"` ||
         AC_MSG_ERROR([$with_torch has no usable PyTorch; install that first])
     eval "$weft_torch_flags"
     AC_MSG_RESULT([$TORCH_VERSION])])
AC_SUBST([TORCH_VERSION])
AC_SUBST([TORCH_CFLAGS])
AC_SUBST([TORCH_LIBS])
AM_CONDITIONAL([HAVE_TORCH], [test "$with_torch" != no])

# Only the examples need these.
AC_CHECK_PROG([PROTOC], [protoc], [protoc])
PKG_CHECK_MODULES([EXAMPLES], [protobuf-lite zlib], [have_examples=$have_group], [have_examples=no])
AM_CONDITIONAL([HAVE_EXAMPLES], [test "$have_examples" = yes && test -n "$PROTOC"])

AC_ARG_ENABLE([programs],
    [AS_HELP_STRING([--disable-programs], [leave out weft_bench, weft_info and the other programs])])
AS_IF([test "$enable_programs" != no],
    [PKG_CHECK_MODULES([CLI11], [CLI11])
     PKG_CHECK_MODULES([JSON], [nlohmann_json])])
AM_CONDITIONAL([HAVE_PROGRAMS], [test "$enable_programs" != no])

PKG_CHECK_MODULES([CMOCKA], [cmocka], [have_cmocka=yes],
    [have_cmocka=no
     AC_MSG_WARN([cmocka was not found, so "make check" will not work])])
AM_CONDITIONAL([HAVE_CMOCKA], [test "$have_cmocka" = yes])

AC_CHECK_PROG([LOWDOWN], [lowdown], [lowdown])
AS_IF([test -z "$LOWDOWN"], [AC_MSG_WARN([lowdown was not found, so no man page will be built])])
AM_CONDITIONAL([HAVE_LOWDOWN], [test -n "$LOWDOWN"])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
