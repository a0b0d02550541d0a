// What `flat_field` and `jungfrau` share.
#pragma once

#include <initializer_list>
#include <nlohmann/json_fwd.hpp>
#include <vector>

#include "stages/stage_type.hpp"

namespace headrace {

/// A JSON object of what the pipeline file gives for those of `keys` that it has. Its keys
/// `sha256` and `datasets` say more of each one's file, as a list if there are several.
nlohmann::json files_of(const StageRequest& request, std::initializer_list<const char*> keys);

/// Reads `mask`, and makes the stage compute (x - subtract) / divide. Pixels become invalid if they
/// are masked, or if their constants could only give infinities. A fourth plane of Jungfrau
/// constants is for high gain, and `lack_warning` is logged if that mode is met. Throws InputError.
void calibrate(const StageRequest& request, Stage& stage, Calibration::Kind kind,
               const std::vector<double>& subtract, const std::vector<double>& divide,
               const std::string& lack_warning = {});

}  // namespace headrace
