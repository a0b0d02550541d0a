#include "stages/pixel/pixel_work.hpp"

#include <array>

#include "stages/launch.hpp"
#include "stages/stage.hpp"

namespace headrace {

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
    run_on(processor, cpu::map, HEADRACE_CUDA_ONLY(cuda::map), loaded, frames);
  };
}

PixelWork& start_pixel_work(Stage& stage) {
  return stage.pixels.emplace(PixelWork{{.from = stage.input.element(),
                                         .to = stage.output.element(),
                                         .elements = stage.output.elements()}});
}

}  // namespace headrace
