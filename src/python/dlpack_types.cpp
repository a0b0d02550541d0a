#include "core/names.hpp"
#include "python/bindings.hpp"

namespace headrace::python {

nb::dlpack::dtype to_dlpack(DType dtype) {
  using enum nb::dlpack::dtype_code;
  const std::string_view name = name_of(dtype);
  const auto code = name.starts_with("uint")     ? UInt
                    : name.starts_with("int")    ? Int
                    : name.starts_with("float")  ? Float
                    : name.starts_with("bfloat") ? Bfloat
                    : name == "bool"             ? Bool
                                                 : Complex;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

DType from_dlpack(nb::dlpack::dtype dtype) {
  for (int type = 0; type <= static_cast<int>(DType::boolean); ++type) {
    if (to_dlpack(static_cast<DType>(type)) == dtype) return static_cast<DType>(type);
  }
  reject("arrays must hold booleans, integers, floats or complex numbers; view others as uint8");
}

}  // namespace headrace::python
