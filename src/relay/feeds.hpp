#pragma once

#include <memory>
#include <vector>

#include "relay/plan.hpp"
#include "source/feed.hpp"

namespace headrace {

/// One for each thread of the source, not yet open. The plan's GPU is current.
std::vector<std::unique_ptr<Feed>> make_feeds(const Config& config, const Plan& plan);

}  // namespace headrace
