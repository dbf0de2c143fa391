#include "elements.h"

#include <array>
#include <complex>
#include <initializer_list>

namespace weft::ompi {
namespace {

template <class Type>
constexpr Element element(fi_datatype datatype)
{
    return {datatype, sizeof(Type), alignof(Type)};
}

constexpr std::array signed_elements{element<std::int8_t>(FI_INT8), element<std::int16_t>(FI_INT16),
                                     element<std::int32_t>(FI_INT32),
                                     element<std::int64_t>(FI_INT64)};
constexpr std::array unsigned_elements{
    element<std::uint8_t>(FI_UINT8), element<std::uint16_t>(FI_UINT16),
    element<std::uint32_t>(FI_UINT32), element<std::uint64_t>(FI_UINT64)};
constexpr std::array real_elements{element<float>(FI_FLOAT), element<double>(FI_DOUBLE)};
constexpr std::array complex_elements{element<std::complex<float>>(FI_FLOAT_COMPLEX),
                                      element<std::complex<double>>(FI_DOUBLE_COMPLEX)};
// Apart from the others, since a real of Fortran's with that size has another format.
constexpr std::array extended_elements{element<long double>(FI_LONG_DOUBLE),
                                       element<std::complex<long double>>(FI_LONG_DOUBLE_COMPLEX)};

// The commonest first.
const std::array<std::pair<MPI_Op, fi_op>, 12> ops{{{MPI_SUM, FI_SUM},
                                                    {MPI_MAX, FI_MAX},
                                                    {MPI_MIN, FI_MIN},
                                                    {MPI_PROD, FI_PROD},
                                                    {MPI_LAND, FI_LAND},
                                                    {MPI_LOR, FI_LOR},
                                                    {MPI_LXOR, FI_LXOR},
                                                    {MPI_BAND, FI_BAND},
                                                    {MPI_BOR, FI_BOR},
                                                    {MPI_BXOR, FI_BXOR},
                                                    {MPI_REPLACE, FI_ATOMIC_WRITE},
                                                    {MPI_NO_OP, FI_ATOMIC_READ}}};

// By a predefined datatype's index in Fortran, which no other shares.
std::array<std::optional<fi_datatype>, 128> datatypes;
std::array<Element, FI_DATATYPE_LAST> elements;

void learn_family(const auto& family, std::initializer_list<MPI_Datatype> types)
{
    for (const Element& each : family) {
        elements.at(each.datatype) = each;
        for (MPI_Datatype type : types) {
            if (type->super.size == each.size)
                datatypes.at(type->d_f_to_c_index) = each.datatype;
        }
    }
}

} // namespace

void learn_datatypes()
{
    learn_family(signed_elements,
                 {MPI_CHAR, MPI_SIGNED_CHAR, MPI_SHORT, MPI_INT, MPI_LONG, MPI_LONG_LONG,
                  MPI_INT8_T, MPI_INT16_T, MPI_INT32_T, MPI_INT64_T, MPI_AINT, MPI_OFFSET,
                  MPI_COUNT, MPI_INTEGER, &ompi_mpi_integer1.dt, &ompi_mpi_integer2.dt,
                  &ompi_mpi_integer4.dt, &ompi_mpi_integer8.dt});
    learn_family(unsigned_elements,
                 {MPI_BYTE, MPI_UNSIGNED_CHAR, MPI_UNSIGNED_SHORT, MPI_UNSIGNED, MPI_UNSIGNED_LONG,
                  MPI_UNSIGNED_LONG_LONG, MPI_UINT8_T, MPI_UINT16_T, MPI_UINT32_T, MPI_UINT64_T,
                  MPI_C_BOOL, MPI_CXX_BOOL});
    learn_family(real_elements, {MPI_FLOAT, MPI_DOUBLE, MPI_REAL, MPI_DOUBLE_PRECISION,
                                 &ompi_mpi_real4.dt, &ompi_mpi_real8.dt});
    learn_family(complex_elements,
                 {MPI_C_FLOAT_COMPLEX, MPI_C_DOUBLE_COMPLEX, MPI_CXX_FLOAT_COMPLEX,
                  MPI_CXX_DOUBLE_COMPLEX, MPI_COMPLEX, MPI_DOUBLE_COMPLEX});
    learn_family(extended_elements, {MPI_LONG_DOUBLE, MPI_C_LONG_DOUBLE_COMPLEX});
}

std::optional<fi_datatype> fabric_datatype(MPI_Datatype type)
{
    const auto index = static_cast<std::size_t>(type->d_f_to_c_index);
    return ompi_datatype_is_predefined(type) && index < datatypes.size() ? datatypes[index]
                                                                         : std::nullopt;
}

std::optional<fi_op> fabric_op(MPI_Op op)
{
    for (const auto& [of_mpi, of_fabric] : ops) {
        if (of_mpi == op)
            return of_fabric;
    }
    return std::nullopt;
}

const Element& element_of(fi_datatype type)
{
    return elements.at(type);
}

} // namespace weft::ompi
