#include "relay/stage_changes.hpp"

#include <algorithm>
#include <iterator>

#include "config/record_config.hpp"
#include "control/control_folder.hpp"
#include "core/fail.hpp"
#include "core/log.hpp"
#include "memory/gpu.hpp"
#include "stages/stage_change.hpp"

namespace headrace {

StageChanges::StageChanges(const Config& config, std::optional<int> gpu, WorkScheduler& scheduler)
    : config_(config),
      gpu_(gpu),
      scheduler_(scheduler),
      upstream_(config.stream.stages),
      chain_(config.chain) {
  upstream_.resize(upstream_.size() - chain_.stages.size());
  own_.set(chain_.infos());
}

void StageChanges::change(std::size_t index, const std::string& keys) {
  const std::lock_guard one_at_a_time(changing_);
  if (!config_.control) fail("a pipeline without `control` cannot change");
  Chain changed = change_stage(chain_, index, keys,
                               [folder = config_.control->folder](const std::string& name) {
                                 return file_to_read(folder, name);
                               });
  if (gpu_) gpu::use(*gpu_);
  ChainRunner& runner = scheduler_.runner_of(index);
  // After the swap this holds the old step, so that freeing its memory does not delay the engine.
  Step step = runner.open_changed(changed, index);
  remember_mask(config_.record, changed);
  const auto swap = [&] {
    own_.set(changed.infos());
    scheduler_.announce({.kind = StreamEvent::Kind::change, .stages = upstream_});
    runner.swap_step(index, step);
  };
  if (!scheduler_.post(swap).get()) throw Conflict("the relay is stopping, so nothing was changed");
  chain_ = std::move(changed);
  if (!config_.quiet)
    log::info("{} now has {}", chain_.name_of_stage(index), chain_.stages[index].info.parameters);
}

SharedEvent StageChanges::with_own_stages(const SharedEvent& event) {
  if (event->kind != StreamEvent::Kind::change) return event;
  upstream_ = event->stages;
  const auto whole = std::make_shared<StreamEvent>(*event);
  std::ranges::move(own_.get(), std::back_inserter(whole->stages));
  return whole;
}

}  // namespace headrace
