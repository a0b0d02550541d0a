// A function for each type of stage, which reads its keys. All throw InputError.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "stages/chain.hpp"
#include "yaml/setting.hpp"

namespace headrace {

struct StageRequest {
  const Setting& setting;
  const FrameType& input;
  const ChainContext& context;
  DType source;  ///< Of the frames before any stage.

  /// A stage that changes nothing so far.
  [[nodiscard]] Stage begin(const nlohmann::json& parameters) const;
  /// Refuses complex input.
  void need_real() const;
  [[noreturn]] void refuse_input(std::string_view needs) const;
};

float read_float(const Setting& setting);

Stage read_scale_offset(const StageRequest& request);
Stage read_convert(const StageRequest& request);
Stage read_flat_field(const StageRequest& request);
Stage read_jungfrau(const StageRequest& request);
Stage read_reshape(const StageRequest& request);
Stage read_crop(const StageRequest& request);
Stage read_bin(const StageRequest& request);
Stage read_normalize(const StageRequest& request);
Stage read_veto(const StageRequest& request);
Stage read_sparsify(const StageRequest& request);
Stage read_spectrum(const StageRequest& request);
Stage read_plugin(const StageRequest& request);

/// With the arithmetic that takes its input to its output unchanged.
PixelWork& start_pixel_work(Stage& stage);

}  // namespace headrace
