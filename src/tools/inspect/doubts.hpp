// Decides whether a capture bears a guess out, or whether the faults in its trial are of its
// making.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/inspect/trial.hpp"

namespace headrace::inspect {

/// Returns the reasons not to trust a guess, each as a clause. `counted_loss` is the fraction of
/// packets that a running counter in the header shows to be lost, if there is such a counter.
std::vector<std::string> doubts_about(const Guess& guess, const Trial::Outcome& outcome,
                                      std::optional<double> counted_loss);

/// From 0 to 1: how much of the stream a layout places, and how well that fills its frames.
double fitness_of(const Trial::Outcome& outcome);

}  // namespace headrace::inspect
