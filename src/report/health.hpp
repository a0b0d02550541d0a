// The current health of a stream. docs/monitoring.md lists the states and the steps.
#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace headrace {

struct Report;

struct Health {
  enum class State : std::uint8_t { waiting, idle, flowing, unclaimed, held_back, losing };
  enum class Step : std::uint8_t { none, receive, assemble, process, deliver };
  static constexpr std::array kStates{"waiting",   "idle",      "flowing",
                                      "unclaimed", "held_back", "losing"};
  static constexpr std::array kSteps{"", "receive", "assemble", "process", "deliver"};

  [[nodiscard]] const char* state_name() const {
    return kStates.at(static_cast<std::size_t>(state));
  }
  [[nodiscard]] const char* bottleneck_name() const {
    return kSteps.at(static_cast<std::size_t>(bottleneck));
  }

  State state = State::waiting;
  Step bottleneck = Step::none;
  std::string text = "The source opens once output.wait_for consumers have connected";
  /// The name of the stage that is the bottleneck, if one is known to be.
  std::string stage{};
};

/// Judges what has happened since `earlier`. If there are several losses, the largest comes first.
Health health_of(const Report& report, const Report& earlier);

}  // namespace headrace
