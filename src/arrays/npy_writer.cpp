#include <fmt/ranges.h>

#include "arrays/array_writer.hpp"
#include "core/units.hpp"

namespace headrace {

std::string npy_header_for(const ArrayType& type) {
  // NumPy's type codes are the first letters of its type names.
  std::string text = fmt::format("{{'descr': '<{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 name_of(type.dtype).front(), size_of(type.dtype),
                                 fmt::join(type.shape, ", "), type.shape.size() == 1 ? "," : "");
  constexpr std::size_t kPreamble = 10;
  text.resize(round_up<std::size_t>(kPreamble + text.size() + 1, 64) - kPreamble, ' ');
  text.back() = '\n';
  return std::string("\x93NUMPY\x01\x00", 8) + static_cast<char>(text.size() & 0xffU) +
         static_cast<char>(text.size() >> 8U) + text;
}

}  // namespace headrace
