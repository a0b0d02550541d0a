#pragma once

#include <memory>

#include "headrace/stage.h"
#include "stages/stage_type.hpp"

namespace headrace {

/// Plans a stage that has the interface of headrace/stage.h, and makes a Stage of it. The stage
/// gets no options. `owner` is kept alive for as long as the Stage or its opened step. Consumers
/// get `parameters`, whose `call`, `path` or `name` also names the stage in reports. Throws
/// InputError.
///
/// With HEADRACE_STAGE_GIVES_RESULTS, the functions after `plan` run on the chain's own thread. The
/// relay's constructor waits for `open` there, and its destructor for `close`, so their caller must
/// not hold a lock that the stage needs, such as Python's.
Stage plugin_stage(const StageRequest& request, const headrace_stage& stage,
                   std::shared_ptr<const void> owner, const nlohmann::json& parameters);

}  // namespace headrace
