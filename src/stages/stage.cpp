#include "stages/stage.hpp"

#include "arrays/stored_array.hpp"

namespace headrace {

std::string FrameType::text() const {
  std::string words = fmt::format("{} {}", shape_text(shape), name_of(dtype));
  if (marks && is_integer(dtype)) {
    with_integer_type(
        dtype, [&]<typename T>(T) { words += fmt::format(", invalid is {}", +kInvalid<T>); });
  }
  return words;
}

}  // namespace headrace
