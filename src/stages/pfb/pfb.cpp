// The `pfb` stage: a critically sampled polyphase filter bank along the last axis.
#include <cmath>
#include <nlohmann/json.hpp>
#include <numbers>

#include "core/frame_limits.hpp"
#include "core/units.hpp"
#include "stages/pfb/pfb_step.hpp"
#include "stages/pixel/calibration.hpp"
#include "stages/spectrum/samples.hpp"
#include "stages/stage_table.hpp"

namespace headrace {
namespace {

constexpr std::uint64_t kMaxChannels = 1U << 24U;
constexpr std::uint64_t kMaxWeights = 1U << 26U;

/// A sinc whose passband is one channel wide, times a symmetric Hann window.
std::vector<float> default_weights(std::size_t block, std::size_t taps) {
  using std::numbers::pi;
  std::vector<float> weights(block * taps);
  const auto last = static_cast<double>(weights.size() - 1);
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const auto at = static_cast<double>(i);
    const double angle = pi * (at - last / 2) / static_cast<double>(block);
    const double sinc = angle == 0 ? 1 : std::sin(angle) / angle;
    weights[i] = static_cast<float>(sinc * std::pow(std::sin(pi * at / last), 2));
  }
  return weights;
}

std::vector<float> weights_of(const StoredArray& array, std::uint64_t block, std::uint64_t taps) {
  if (array.type.shape != std::vector{block * taps} &&
      array.type.shape != std::vector{taps, block}) {
    reject("{} is {}, but {} taps of {} samples need [{}] or [{}, {}]", array.name,
           shape_text(array.type.shape), taps, block, block * taps, taps, block);
  }
  std::vector<float> weights;
  for (const double weight : array.numbers()) {
    if (std::isnan(weight) || std::abs(weight) > std::numeric_limits<float>::max())
      reject("weight {} of {} is not a finite float32", weights.size(), array.name);
    weights.push_back(static_cast<float>(weight));
  }
  return weights;
}

FilterBank read_filter_bank(const StageRequest& request, const Samples& samples) {
  const Setting& setting = request.setting;
  FilterBank bank{samples.numbers, static_cast<std::uint32_t>(size_of(samples.numbers.dtype)),
                  samples.complex};
  const Setting& channels = setting.require("channels", "4096");
  bank.channels = channels.count(4, kMaxChannels);
  bank.taps = setting.require("taps", "16").count(1, FilterBank::kMaxTaps);
  if (const Setting* power = setting.find("power")) bank.power = power->flag();
  if (!is_quick_transform(bank.channels))
    channels.refuse(fmt::format("choose a number with no prime factor above {}", kMaxPrimeFactor));
  const std::uint32_t block = bank.channels * (bank.complex ? 1 : 2);
  if (samples.per_row % block != 0) {
    channels.refuse(fmt::format(
        "a spectrum takes {} {} samples, which does not divide the {} along the last axis of {}. "
        "Make frames a whole number of spectra long, or `transpose` them so that time is last",
        block, bank.complex ? "complex" : "real", samples.per_row, request.input.text()));
  }
  bank.rows = samples.rows;
  bank.blocks = samples.per_row / block;
  if (std::uint64_t{block} * bank.taps > kMaxWeights ||
      bank.block_bytes() * bank.rows * (bank.taps - 1) > kGiB) {
    setting.refuse(fmt::format(
        "a filter may have {} weights, and keep 1 GiB of samples; use fewer `taps` or `channels`",
        format_count(kMaxWeights)));
  }
  return bank;
}

Stage make_pfb(const StageRequest& request) {
  const Samples samples = Samples::of(request);
  if (samples.row_shape.size() + 2 > kMaxAxes) request.refuse_input("frames of fewer axes");
  const FilterBank bank = read_filter_bank(request, samples);
  const std::uint64_t id_step = request.even_id_step();
  const std::size_t block = samples.per_row / bank.blocks;
  const CalibrationFiles files(request, {"weights"});
  std::vector<float> weights;
  if (const Setting* given = request.setting.find("weights")) {
    const StoredArray array = open_array(*given, request.context.folder, {});
    weights = given->with_location([&] { return weights_of(array, block, bank.taps); });
  } else {
    weights = default_weights(block, bank.taps);
  }
  nlohmann::json parameters = files.describe();
  files.check_unchanged();
  parameters.update({{"samples", bank.complex ? "complex" : "real"},
                     {"channels", bank.channels},
                     {"taps", bank.taps},
                     {"power", bank.power}});

  Stage stage = request.begin(parameters);
  stage.output = {bank.power ? DType::float32 : DType::complex64, samples.row_shape, true};
  stage.output.shape.insert(stage.output.shape.end(), {bank.blocks, bank.channels});
  stage.work_bytes = sizeof(float) * bank.numbers() * bank.rows * bank.blocks;
  stage.check_device = check_fft_device;
  const auto per_number = std::make_shared<std::vector<float>>();
  for (const float weight : weights)
    per_number->insert(per_number->end(), bank.complex ? 2 : 1, weight);
  stage.open_results = [=](const StageContext& context) {
    return open_filter_bank(bank, *per_number, id_step, context);
  };
  return stage;
}

}  // namespace

StageType stage_types::pfb() { return {{"channels", "taps", "weights", "power"}, make_pfb}; }

}  // namespace headrace
