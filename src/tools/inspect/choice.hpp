// Chooses the guess for a stream: it tries one after another until the capture bears one out.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/inspect/trial.hpp"

namespace headrace::inspect {

struct Choice {
  Guess guess;
  Trial::Outcome outcome;
  /// Empty if the capture bears the guess out.
  std::vector<std::string> doubts;
  /// Of two guesses without doubts, the one with more merit is better.
  double merit = 0;
  std::optional<double> counted_loss;

  [[nodiscard]] bool holds() const { return doubts.empty(); }
};

/// Returns the best guess that holds, or else the one that came nearest. There is none if every
/// packet is empty.
std::optional<Choice> choose_layout(const Samples& samples);

}  // namespace headrace::inspect
