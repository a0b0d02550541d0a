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

/// Whether the frames have holes, but nothing else speaks against the guess. It is then right if
/// the holes are real losses.
bool fits_but_for_holes(const Guess& guess, const Trial::Outcome& outcome);
/// Whether `outcome` merely reports the holes of `lossy` as another kind of fault. A better layout
/// would make them go away.
bool disguises_holes(const Trial::Outcome& outcome, const Trial::Outcome& lossy);

}  // namespace headrace::inspect
