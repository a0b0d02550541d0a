#include "tools/inspect/turns.hpp"

#include <fmt/format.h>

#include <utility>

namespace headrace::inspect {
namespace {

constexpr std::uint64_t kFullTurn = 36000;
constexpr std::uint32_t kVelodyneBlocks = 12;
constexpr std::uint32_t kVelodyneBlockBytes = 100;

/// Its blocks each start with a flag and an azimuth. A time and two bytes of status follow them.
bool is_velodyne(const Sample* packet) {
  return packet->size == kVelodyneBlocks * kVelodyneBlockBytes + 6 &&
         load_big<std::uint16_t>(packet->head.data()) == 0xffee;
}

/// Returns the most packets in a turn, if the field is an angle that goes round at least once. A
/// lidar with a `window` leaves some angles out.
std::optional<std::size_t> longest_turn(const Field& angle, const Samples& packets, bool window) {
  constexpr std::uint64_t kLargestStep = kFullTurn / 12;
  std::size_t falls = 0;
  std::size_t smooth_falls = 0;
  std::size_t jumps = 0;
  std::size_t length = 1;
  std::size_t longest = 0;
  std::uint64_t latest_step = 0;
  for (std::size_t i = 1; i < packets.size(); ++i) {
    const std::uint64_t before = angle.read(packets[i - 1]->head);
    const std::uint64_t now = angle.read(packets[i]->head);
    if (now >= kFullTurn) return std::nullopt;
    const std::uint64_t step = (now + kFullTurn - before) % kFullTurn;
    // A motor keeps its speed, also where the angle passes 0.
    const std::uint64_t earlier = std::exchange(latest_step, step);
    const bool smooth = step > 0 && step <= kLargestStep &&
                        4 * std::max(step, earlier) <= 5 * std::min(step, earlier);
    jumps += smooth ? 0 : 1;
    if (now + kLargestStep < before) {
      ++falls;
      smooth_falls += smooth ? 1 : 0;
      length = 0;
    }
    longest = std::max(longest, ++length);
  }
  const bool turns =
      falls >= 2 &&
      (window || (fraction(smooth_falls, falls) > 0.8 && fraction(jumps, packets.size()) < 0.1));
  return turns ? std::optional(longest) : std::nullopt;
}

std::optional<Guess> guess_with_angle(const Selection& selection, std::uint32_t at,
                                      std::string_view type, bool window) {
  const auto longest = longest_turn(Field::of_type("", at, type), selection.packets, window);
  if (!longest) return std::nullopt;
  Guess guess{.summary = fmt::format("an angle {} at {}, and a frame for each turn", type, at),
              .shape = {*longest, selection.full},
              .shape_comment = "Guess: the packets of the longest turn. A slower one needs more.",
              .has_counter = false};
  guess.layout = {{fmt::format("fields: {{azimuth: {{at: {}, type: {}}}}}", at, type), ""},
                  {"sequence: arrival", "A lost packet only makes its turn shorter."},
                  {"starts_frame: {falls: azimuth}", ""}};
  add_accept(selection, guess);
  guess.layout.push_back({"payload: {at: 0}", "Guess: any header is kept with the data."});
  return guess;
}

}  // namespace

std::optional<Guess> guess_turns(const Selection& selection) {
  constexpr std::uint32_t kLastOffset = 126;
  for (std::uint32_t at = 0; at <= kLastOffset && at + 2 < selection.full; ++at) {
    for (const std::string_view type : {"u16le", "u16be"}) {
      if (auto guess = guess_with_angle(selection, at, type, false)) return guess;
    }
  }
  return std::nullopt;
}

std::optional<Guess> guess_velodyne(const Selection& selection) {
  if (!std::ranges::all_of(selection.packets, is_velodyne)) return std::nullopt;
  auto guess = guess_with_angle(selection, 2, "u16le", true);
  if (!guess) return std::nullopt;
  guess->summary = "Velodyne lidar, a frame for each turn";
  guess->is_known_format = true;
  guess->shape = {guess->shape.front(), kVelodyneBlocks, kVelodyneBlockBytes};
  guess->dtype_comment = "Each block has a flag, an azimuth, and 32 returns of 3 bytes.";
  guess->layout.back() = {
      fmt::format("payload: {{at: 0, size: {}}}", kVelodyneBlocks * kVelodyneBlockBytes), ""};
  return guess;
}

}  // namespace headrace::inspect
