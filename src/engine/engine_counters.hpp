#pragma once

#include <algorithm>
#include <optional>

#include "assemble/frame_assembler.hpp"
#include "engine/batch_builder.hpp"

namespace headrace {

struct EngineCounters {
  /// Joins the counts of what entered the engine, since `first_input`, with those of what left it.
  static EngineCounters of(AssemblyCounters entered, const BatchBuilder::Counters& built,
                           std::optional<Time> first_input) {
    entered.frames.published = built.published;
    entered.frames.vetoed = built.vetoed;
    entered.frames.merged = built.merged;
    return {std::move(entered),
            first_input ? std::max(built.latest - *first_input, Duration::zero()) : Duration{},
            built.published_bytes};
  }

  AssemblyCounters assembly;
  /// From the first input to the latest frame.
  Duration elapsed{};
  std::uint64_t published_bytes = 0;
};

}  // namespace headrace
