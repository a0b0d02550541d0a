#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "config/config.hpp"
#include "control/commands.hpp"
#include "core/guarded.hpp"
#include "engine/work_scheduler.hpp"

namespace headrace {

/// Changes the stages' values while the relay runs.
///
/// The caller's thread reads the files and loads the constants beside the old ones, so the engine
/// only has to finish the frames that it has begun, and swap one step for another.
class StageChanges final : public StageControl {
 public:
  /// The arguments must outlive it.
  StageChanges(const Config& config, std::optional<int> gpu, WorkScheduler& scheduler);

  [[nodiscard]] std::vector<StageInfo> stages() const override { return own_.get(); }
  void change(std::size_t index, const std::string& keys) override;

  /// Within the engine, a change lists only the stages that came before this relay. This adds the
  /// relay's own, for the outlets. The engine thread calls it for every event.
  SharedEvent with_own_stages(const SharedEvent& event);

 private:
  const Config& config_;
  std::optional<int> gpu_;
  WorkScheduler& scheduler_;
  std::vector<StageInfo> upstream_;  // Only the engine thread uses it.
  Guarded<std::vector<StageInfo>> own_;
  std::mutex changing_;
  Chain chain_;  // It has the latest values, and `changing_` guards it.
};

}  // namespace headrace
