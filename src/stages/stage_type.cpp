#include "stages/stage_type.hpp"

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "arrays/stored_array.hpp"
#include "core/json_text.hpp"
#include "core/units.hpp"

namespace headrace {

Stage StageRequest::begin(const nlohmann::json& parameters) const {
  return {{std::string(type), json_text(parameters)}, input, input};
}

void StageRequest::refuse_input(std::string_view needs) const {
  setting.refuse(fmt::format("{} gets {}, but takes {}", type, input.text(), needs));
}

void StageRequest::need_real() const {
  if (is_complex(input.dtype))
    refuse_input("real numbers; declare complex samples as float32 with a last axis of 2");
}

float read_float(const Setting& setting) {
  const double value = setting.as(parse_number);
  if (std::abs(value) > std::numeric_limits<float>::max())
    setting.refuse("it does not fit a float32");
  return static_cast<float>(value);
}

std::vector<std::uint64_t> read_per_axis(const Setting& setting, const FrameType& input,
                                         std::uint64_t min) {
  std::vector<std::uint64_t> numbers;
  for (const Setting& item : setting.items()) numbers.push_back(item.count(min, kGiB));
  if (numbers.empty() || numbers.size() > input.shape.size()) {
    setting.refuse(
        fmt::format("give a number for each of the first axes of {}", shape_text(input.shape)));
  }
  return numbers;
}

}  // namespace headrace
