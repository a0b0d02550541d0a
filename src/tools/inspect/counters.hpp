// Finds the counters in an unknown packet header.
#pragma once

#include <optional>
#include <vector>

#include "layout/field.hpp"
#include "presets/sample.hpp"

namespace headrace::inspect {

/// A field whose values rise in steps. A coded field is the built-in `port`, `group` or `sender`.
struct Counter {
  Field field;
  std::uint64_t lowest = 0;
  std::uint64_t step = 1;  ///< 0 if the steps are uneven.
  std::size_t count = 0;   ///< How many values it takes, from lowest to highest.
  /// Whether more than one of its bytes changes, which reveals the byte order.
  bool carries = false;
  /// All its values in rising order, if they are ports that are not evenly spaced.
  std::vector<std::uint16_t> uneven_ports;

  [[nodiscard]] std::uint64_t read(const Sample& sample) const {
    if (!field.is_coded()) return field.read(sample.head);
    if (field.name == "port") return sample.port;
    return field.name == "group" ? sample.flow.group : sample.flow.sender.host();
  }
  /// How many steps the sample's value is above the lowest.
  [[nodiscard]] std::size_t index_of(const Sample& sample) const {
    return (read(sample) - lowest) / step;
  }
  /// Whether its values go all the way round, as the low bits of any wider counter do.
  [[nodiscard]] bool fills_field() const { return count * step - 1 == field.highest(); }
};

struct Framing {
  Counter frame;
  /// The fields that place a packet in its frame, with the outermost axis first. Without any,
  /// `frame` counts packets.
  std::vector<Counter> axes;
};

inline bool overlap(const Field& one, const Field& other) {
  return one.at < other.end() && other.at < one.end();
}

/// Lists every way to read a number that changes, in the first bytes of the samples.
std::vector<Field> possible_fields(const Samples& samples);
/// Scores how usual it is for a header to have such a field, whose values go up to `highest`.
double plausibility_of(const Field& field, std::uint64_t highest);

/// Finds the frame counter and the position field that best give each packet a position of its own,
/// and leave the fewest positions empty. With `sparse`, nearly all of them may be empty. The
/// samples may be those of one `part`, whose bytes are then in neither field.
std::optional<Framing> find_framing(const Samples& samples, const std::optional<Counter>& part = {},
                                    bool sparse = false);
/// Finds fields with a few evenly spaced values, which may number the parts of a frame. The
/// likeliest comes first.
std::vector<Counter> find_parts(const Samples& samples);
/// Finds a field that rises with every packet.
std::optional<Counter> find_running_counter(const Samples& samples);
/// The fraction of its values that a running counter skips, unless it is too erratic to tell.
std::optional<double> counted_loss(const Counter& running, const Samples& samples);

}  // namespace headrace::inspect
