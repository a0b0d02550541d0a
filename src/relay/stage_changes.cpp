#include "relay/stage_changes.hpp"

#include "core/fail.hpp"

namespace headrace {

namespace {
class StageChanges final : public StageControl {
 public:
  explicit StageChanges(const Config& config) : config_(config) {}
  [[nodiscard]] std::vector<StageInfo> stages() const override { return config_.chain.infos(); }
  void change(std::size_t, const std::string&) override { reject("changes are not built yet"); }

 private:
  const Config& config_;
};
}  // namespace
std::unique_ptr<StageControl> make_stage_control(const Config& config, std::optional<int>,
                                                 WorkScheduler&) {
  return std::make_unique<StageChanges>(config);
}

}  // namespace headrace
