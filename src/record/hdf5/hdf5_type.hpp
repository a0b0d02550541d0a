#pragma once

#include <array>

#include "arrays/hdf5.hpp"
#include "headrace/types.hpp"

namespace headrace {

/// Returns the HDF5 type that h5py uses for that NumPy type.
inline Hdf5Handle hdf5_type(DType dtype) {
  if (dtype == DType::boolean) {  // h5py reads this enumeration as NumPy's bool.
    Hdf5Handle truth(H5Tenum_create(H5T_STD_I8LE));
    constexpr std::array<std::int8_t, 2> kValues{0, 1};
    for (const std::int8_t value : kValues)
      H5Tenum_insert(truth, value != 0 ? "TRUE" : "FALSE", &value);
    return truth;
  }
  if (dtype == DType::complex64 || dtype == DType::complex128) {
    const hid_t half = dtype == DType::complex64 ? H5T_IEEE_F32LE : H5T_IEEE_F64LE;
    Hdf5Handle pair(H5Tcreate(H5T_COMPOUND, size_of(dtype)));
    H5Tinsert(pair, "r", 0, half);
    H5Tinsert(pair, "i", size_of(dtype) / 2, half);
    return pair;
  }
  const std::array types{H5T_STD_U8LE,   H5T_STD_I8LE,   H5T_STD_U16LE, H5T_STD_I16LE,
                         H5T_STD_U32LE,  H5T_STD_I32LE,  H5T_STD_U64LE, H5T_STD_I64LE,
                         H5T_IEEE_F32LE, H5T_IEEE_F32LE, H5T_IEEE_F64LE};  // In DType's order.
  Hdf5Handle type(H5Tcopy(types.at(static_cast<std::size_t>(dtype))));
  if (dtype == DType::float16) {
    H5Tset_fields(type, 15, 10, 5, 0, 10);
    H5Tset_size(type, 2);
    H5Tset_ebias(type, 15);
  }
  return type;
}

}  // namespace headrace
