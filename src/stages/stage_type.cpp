#include "stages/stage_type.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "arrays/stored_array.hpp"
#include "core/json_text.hpp"
#include "core/units.hpp"

namespace headrace {

Stage StageType::stage_for(const StageRequest& request) const {
  FrameType input = request.input;
  const bool booleans = input.dtype == DType::boolean;
  if (booleans) input.dtype = DType::uint8;
  Stage stage = make({request.type, request.setting, input, request.context, request.source});
  if (booleans && stage.values == Stage::Values::same && !stage.output.marks)
    stage.output.dtype = DType::boolean;
  return stage;
}

Stage StageRequest::begin(const nlohmann::json& parameters) const {
  return {{std::string(type), json_text(parameters)}, input, input};
}

void StageRequest::refuse_input(std::string_view needs) const {
  setting.refuse(fmt::format("{} gets {}, but takes {}", type, input.text(), needs));
}

void StageRequest::need_real() const {
  if (is_complex(input.dtype))
    refuse_input(
        "real numbers; keep I and Q apart until after this stage, as a last axis of 2, or give "
        "`pfb` the key `power: true`");
}

std::uint64_t StageRequest::even_id_step() const {
  if (context.id_step == 0) {
    setting.refuse(fmt::format(
        "{} must know which frames follow each other, but these ids have no fixed step; give "
        "layout.frame_step a number, or count packets with layout.sequence",
        type));
  }
  return context.id_step;
}

std::string parse_field_name(std::string_view text) {
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  if (text.empty() || text.size() > kLongestAddedField || !std::ranges::all_of(text, allowed) ||
      std::isdigit(static_cast<unsigned char>(text.front())) != 0) {
    reject(
        "the stage adds the field '{}', but a field's name has up to {} letters, digits and "
        "'_', and no digit first",
        text.substr(0, kLongestAddedField + 1), kLongestAddedField);
  }
  return std::string(text);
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
