#include "stages/pixel/pixel_work.hpp"

#include <array>

#include "stages/launch.hpp"
#include "stages/pixel/high_gain.hpp"
#include "stages/stage.hpp"

namespace headrace {

bool PixelWork::absorb(const PixelWork& next) {
  if (!map.absorb(next.map)) return false;
  if (next.subtract) {
    subtract = next.subtract;
    divide = next.divide;
    high_gain = next.high_gain;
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
  const auto table = std::make_shared<Buffer>();
  if (!levels.empty()) {
    *table = processor.load(std::as_bytes(std::span(levels)));
    loaded.packing.levels = table->as<float>();
  }
  const auto run = [&processor, loaded, constants, table](const Frames& frames) {
    run_on(processor, cpu::map, HEADRACE_CUDA_ONLY(cuda::map), loaded, frames);
  };
  if (!high_gain) return [run](const Frames& frames, auto) { run(frames); };
  const auto planes = std::make_shared<FirstGainPlanes>(*this, *constants, processor);
  return [run, planes, loaded, flagged = context.flagged](const Frames& frames, auto) {
    // Neighbouring frames in the same mode are calibrated together.
    for (std::uint32_t first = 0, end = 0; first < frames.count; first = end) {
      while (end < frames.count && flagged[end] == flagged[first]) ++end;
      planes->switch_to(flagged[first]);
      run({frames.from + first * loaded.from_bytes(), frames.to + first * loaded.to_bytes(),
           end - first, frames.keep + first, frames.threads});
    }
  };
}

PixelWork& start_pixel_work(Stage& stage) {
  return stage.pixels.emplace(PixelWork{{.from = stage.input.element(),
                                         .to = stage.output.element(),
                                         .elements = stage.output.elements()}});
}

}  // namespace headrace
