// What `flat_field` and `jungfrau` share.
#pragma once

#include <initializer_list>
#include <nlohmann/json_fwd.hpp>
#include <utility>
#include <vector>

#include "arrays/stored_array.hpp"
#include "stages/stage_type.hpp"

namespace headrace {

/// The files that a stage's keys name. Make it before any of them is read.
class CalibrationFiles {
 public:
  CalibrationFiles(const StageRequest& request, std::initializer_list<const char*> keys);

  /// A JSON object of what the pipeline file gives for those of the keys that it has. Its keys
  /// `sha256` and `datasets` say more of each one's file, as a list if there are several.
  [[nodiscard]] nlohmann::json describe() const;
  /// Throws InputError if a file has changed, so that its values and its hash may not agree.
  void check_unchanged() const;

 private:
  const StageRequest& request_;
  std::vector<const char*> keys_;
  std::vector<std::pair<const Setting*, FileVersion>> versions_;
};

/// Reads `mask`, and makes the stage compute (x - subtract) / divide. Pixels become invalid if they
/// are masked, or if their constants could only give infinities. A fourth plane of Jungfrau
/// constants is for high gain, and `lack_warning` is logged if that mode is met. Throws InputError.
void calibrate(const StageRequest& request, Stage& stage, Calibration::Kind kind,
               const std::vector<double>& subtract, const std::vector<double>& divide,
               const std::string& lack_warning = {});

}  // namespace headrace
