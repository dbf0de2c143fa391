// Open MPI's component interface, with the differences between 4.1 and 5.0 smoothed over.
#pragma once

// Open MPI 5 declares a type with it, which the components do not use.
#if defined(__clang__) && defined(__x86_64__) && __clang_major__ < 15
#define _Float16 short // NOLINT(bugprone-reserved-identifier)
#endif

#include <ompi_config.h>

// Debian 13 leaves out the two headers that map Open MPI's threads onto POSIX threads.
#if OPAL_MAJOR_VERSION >= 5
#if !__has_include(MCA_threads_mutex_base_include_HEADER)
#undef MCA_threads_base_include_HEADER
#undef MCA_threads_mutex_base_include_HEADER
#define MCA_threads_base_include_HEADER <pthread.h>
#define MCA_threads_mutex_base_include_HEADER <pthread.h>
#include "posix_threads.h"
#endif
#endif

// These headers are not meant for C++. One of 5.0 leaves its extern "C" open,
#undef BEGIN_C_DECLS
#undef END_C_DECLS
#define BEGIN_C_DECLS
#define END_C_DECLS

extern "C" {
#include <opal/class/opal_hash_table.h>
#if OPAL_MAJOR_VERSION < 5
#include <opal/threads/thread_usage.h>
#endif
}

// and others pass these a void*.
#if OPAL_MAJOR_VERSION < 5
inline bool opal_thread_compare_exchange_strong_ptr(volatile intptr_t* place, void* expected,
                                                    void* value)
{
    return opal_thread_compare_exchange_strong_ptr(place, static_cast<void**>(expected), value);
}
#endif

inline int opal_hash_table_get_value_ptr(opal_hash_table_t* table, const void* key, size_t size,
                                         void* value)
{
    return opal_hash_table_get_value_ptr(table, key, size, static_cast<void**>(value));
}

extern "C" {
#include <ompi/communicator/communicator.h>
#include <ompi/datatype/ompi_datatype.h>
#include <ompi/mca/bml/base/base.h>
#include <ompi/mca/coll/coll.h>
#include <ompi/mca/hook/hook.h>
#include <ompi/mca/osc/osc.h>
#include <ompi/mca/pml/base/base.h>
#include <ompi/mca/pml/base/pml_base_bsend.h>
#include <ompi/mca/pml/base/pml_base_request.h>
#include <ompi/message/message.h>
#include <ompi/runtime/params.h>
#include <ompi/win/win.h>
#include <opal/datatype/opal_datatype_internal.h>
#include <opal/mca/base/mca_base_pvar.h>
#include <opal/mca/mpool/mpool.h>
#if OMPI_MAJOR_VERSION >= 5
#include <opal/mca/accelerator/base/base.h>
#include <opal/mca/pmix/pmix-internal.h>
#else
#include <opal/mca/pmix/pmix.h>
#define PMIX_GLOBAL OPAL_PMIX_GLOBAL
#endif
}

#include <string_view>
#include <utility>

// 4.1 does not define it at all.
#ifndef OPAL_ENABLE_FT_MPI
#define OPAL_ENABLE_FT_MPI 0
#endif

namespace weft::ompi {

// Whether the job runs "--with-ft ulfm".
inline bool tolerates_faults()
{
#if OPAL_ENABLE_FT_MPI
    return ompi_ftmpi_enabled;
#else
    return false;
#endif
}

// `component` has the versions of its framework.
constexpr mca_base_component_t named_weft(mca_base_component_t component)
{
    std::string_view{"weft"}.copy(component.mca_component_name, 4);
    component.mca_component_major_version = OMPI_MAJOR_VERSION;
    component.mca_component_minor_version = OMPI_MINOR_VERSION;
    component.mca_component_release_version = OMPI_RELEASE_VERSION;
    return component;
}

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
inline constexpr auto hook_header = named_weft({OMPI_HOOK_BASE_VERSION_1_0_0});
inline constexpr auto osc_header = named_weft({OMPI_OSC_BASE_VERSION_3_0_0});
#if OMPI_MAJOR_VERSION >= 5
inline constexpr auto pml_header = named_weft({MCA_PML_BASE_VERSION_2_1_0});
inline constexpr auto coll_header = named_weft({MCA_COLL_BASE_VERSION_2_4_0});
#else
inline constexpr auto pml_header = named_weft({MCA_PML_BASE_VERSION_2_0_0});
inline constexpr auto coll_header = named_weft({MCA_COLL_BASE_VERSION_2_0_0});
#endif
#pragma GCC diagnostic pop

// Room behind a coll module, to which the releases of 5.0 add fields.
inline constexpr std::size_t coll_module_growth = 64;

} // namespace weft::ompi
