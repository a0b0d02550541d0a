// The `normalize` stage: turns an image into the normalised planes that a neural network takes.
#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "core/units.hpp"
#include "stages/launch.hpp"
#include "stages/normalize/planes.hpp"
#include "stages/stage_table.hpp"

namespace headrace {
namespace {

std::vector<double> read_per_channel(const Setting& setting, std::size_t channels) {
  std::vector<double> numbers;
  for (const Setting& item : setting.items()) {
    read_float(item);
    numbers.push_back(item.as(parse_number));
  }
  if (numbers.size() == 1) numbers.assign(channels, +numbers.front());
  if (numbers.size() != channels) {
    setting.refuse(fmt::format("it has {} numbers, but the frames have {} channel(s)",
                               numbers.size(), channels));
  }
  return numbers;
}

Stage make_normalize(const StageRequest& request) {
  const Setting& setting = request.setting;
  const FrameType& input = request.input;
  request.need_real();
  const std::size_t axes = input.shape.size();
  const std::uint64_t channels = axes == 3 ? input.shape[2] : 1;
  if (axes < 2 || axes > 3 || channels > Planes::kMaxChannels) {
    request.refuse_input(fmt::format("[height, width], or [height, width, up to {} channels]",
                                     Planes::kMaxChannels));
  }
  const auto mean = read_per_channel(setting.require("mean", "[0.485, 0.456, 0.406]"), channels);
  const Setting& deviations = setting.require("std", "[0.229, 0.224, 0.225]");
  const auto deviation = read_per_channel(deviations, channels);
  double scale = input.dtype == DType::uint8 ? 1.0 / 255 : 1;
  if (const Setting* given = setting.find("scale")) {
    scale = read_per_channel(*given, 1).front();
  } else if (input.dtype == DType::uint8 && std::ranges::max(mean) > 1) {
    setting.refuse(
        "uint8 is scaled to 0..1 first, so a mean above 1 is unlikely; add `scale: 1` for numbers "
        "from 0 to 255");
  } else if (input.dtype != DType::uint8 && is_integer(request.source) &&
             std::ranges::max(mean) <= 1 && std::ranges::max(deviation) < 1) {
    setting.refuse(fmt::format(
        "`mean` and `std` look meant for 0..1, but only uint8 is scaled to that range by default, "
        "and the input is {}; give `scale`, such as 0.00392157 for 0..255, or 1",
        name_of(input.dtype)));
  }
  Stage stage = request.begin({{"mean", mean}, {"std", deviation}, {"scale", scale}});
  stage.output = {DType::float32, {channels, input.shape[0], input.shape[1]}, input.marks};
  if (const Setting* dtype = setting.find("dtype")) {
    constexpr std::array kTypes{DType::float32, DType::float16, DType::bfloat16};
    stage.output.dtype = kTypes.at(dtype->choice({"float32", "float16", "bfloat16"}));
  }

  Planes planes{input.element(), stage.output.element(),
                static_cast<std::uint32_t>(input.shape[0] * input.shape[1]),
                static_cast<std::uint32_t>(channels), static_cast<float>(scale)};
  for (std::size_t channel = 0; channel < channels; ++channel) {
    if (deviation[channel] < 1e-30) deviations.refuse("each value must be above zero");
    planes.mean.at(channel) = static_cast<float>(mean[channel]);
    planes.per_deviation.at(channel) = static_cast<float>(1 / deviation[channel]);
  }
  if (channels == 1) {
    PixelMap& map = start_pixel_work(stage).map;
    map.add({Operation::Kind::affine, planes.scale, -planes.mean[0]});
    map.add({Operation::Kind::affine, planes.per_deviation[0], 0});
    return stage;
  }
  stage.spread = [channels, pixels = planes.pixels](const ElementRanges& gaps) {
    ElementRanges touched;
    for (std::uint64_t channel = 0; channel < channels; ++channel) {
      const auto before = [&](std::uint64_t at) {
        return (at + channels - 1 - channel) / channels;
      };
      for (const ByteRange& gap : gaps) {
        touched.push_back({channel * pixels + before(gap.offset),
                           before(gap.offset + gap.size) - before(gap.offset)});
      }
    }
    return touched;
  };
  stage.open = make_opener(cpu::normalize, HEADRACE_CUDA_ONLY(cuda::normalize), planes);
  return stage;
}

}  // namespace

StageType stage_types::normalize() {
  return {{"mean", "std", "scale", "dtype"}, make_normalize, {"mean", "std", "scale"}};
}

}  // namespace headrace
