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

bool PixelWork::absorb(const PixelWork& next) {
  if (!map.absorb(next.map)) return false;
  if (next.subtract) {
    subtract = next.subtract;
    divide = next.divide;
  }
  return true;
}

Step PixelWork::open(const StageContext& context) const {
  Processor& processor = context.processor;
  PixelMap loaded = map;
  const auto constants = std::make_shared<std::array<Buffer, 2>>();
  if (subtract) {
    *constants = {processor.load(std::as_bytes(std::span(*subtract))),
                  processor.load(std::as_bytes(std::span(*divide)))};
    loaded.calibration.subtract = constants->front().as<float>();
    loaded.calibration.divide = constants->back().as<float>();
  }
  return [&processor, loaded, constants](const Frames& frames, auto) {
    processor.map(loaded, frames);
  };
}

}  // namespace headrace
