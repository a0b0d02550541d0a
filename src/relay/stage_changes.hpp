#pragma once

#include <memory>

#include "config/config.hpp"
#include "control/commands.hpp"
#include "engine/work_scheduler.hpp"

namespace headrace {

/// Changes the stages' values while the relay runs. The arguments must outlive it.
std::unique_ptr<StageControl> make_stage_control(const Config& config, std::optional<int> gpu,
                                                 WorkScheduler& scheduler);

}  // namespace headrace
