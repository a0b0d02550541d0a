#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "core/stream_event.hpp"

namespace headrace {

/// An event and its place in a recording.
struct StoredEvent {
  /// How many frames of the file lie before it.
  std::uint64_t index = 0;
  std::uint64_t relay = 0;
  StreamEvent event;

  /// The event's own JSON, with `index` and `relay` added.
  [[nodiscard]] std::string json() const;
  /// Throws Error, or an exception of the JSON library, unless the object is such an event.
  static StoredEvent of(const nlohmann::ordered_json& object);
};

}  // namespace headrace
