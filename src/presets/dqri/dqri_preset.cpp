// The keys of `preset: dqri`, and how `headrace inspect` recognises the format.
#include <cstring>

#include "presets/dqri/dqri.hpp"
#include "presets/preset_table.hpp"

namespace headrace {
namespace {

LayoutSpec read_dqri(const PresetRequest& request) {
  return request.preset.with_location([&] { return dqri_layout(request.frame_bytes); });
}

std::optional<Guess> recognise_dqri(const Samples& samples) {
  const auto is_dqri = [](const Sample& sample) {
    return sample.size == 8230 && std::memcmp(sample.head.data(), "DQRI", 4) == 0;
  };
  if (matching_majority(samples, is_dqri).empty()) return std::nullopt;
  Guess guess = Guess::of_preset("dqri", "DQRI", {256, 256});
  guess.dtype = DType::uint16;
  guess.dtype_comment.clear();
  return guess;
}

}  // namespace

PresetType preset_types::dqri() { return {{}, read_dqri, recognise_dqri}; }

}  // namespace headrace
