#include "tools/inspect/doubts.hpp"

#include <fmt/ranges.h>

#include <cmath>

#include "core/units.hpp"

namespace headrace::inspect {
namespace {

using Doubts = std::vector<std::string>;

/// The frames' worth of bytes that lie in holes.
double holes_of(const Trial::Outcome& outcome) {
  const bool may_be_skewed = outcome.flows > 1 && outcome.frames.complete > 0;
  return fraction(may_be_skewed ? outcome.faults.enclosed_hole_bytes : outcome.faults.hole_bytes,
                  outcome.frame_bytes);
}

/// Ids that a format uses for something other than frames leave gaps, but are not missing.
double timeless_of(const Trial::Outcome& outcome) {
  return std::min(outcome.faults.timeless_missing, static_cast<double>(outcome.frames.missing));
}

void check_packets(const Guess& guess, const Trial::Outcome& outcome, Doubts& doubts) {
  const PacketCounts& packets = outcome.packets;
  const bool known = !guess.preset.empty();
  // A real duplicate is a copy of another datagram. A format's resent packets may differ in a flag.
  const std::uint64_t rivals = packets.duplicate - std::min(packets.duplicate, outcome.copies);
  if (fraction(rivals, packets.received) > (known ? 0.05 : 0.01)) {
    doubts.push_back(fmt::format("{} packets differ from another that has the same id and position",
                                 format_count(rivals)));
  }
  const std::uint64_t misfits = packets.stray + packets.late + packets.malformed;
  const std::uint64_t spare_copies = outcome.copies - (packets.duplicate - rivals);
  const std::uint64_t unplaced = misfits - std::min(misfits, spare_copies);
  if (unplaced > 2 && fraction(unplaced, packets.received) > (known ? 0.05 : 0.02)) {
    doubts.push_back(fmt::format("{} packets fit no frame{}{}", format_count(unplaced),
                                 outcome.first_misfit.empty() ? "" : "; ", outcome.first_misfit));
  }
  // A preset knows which of its format's packets are not data.
  const double filtered = fraction(outcome.filtered_bytes, outcome.bytes);
  if (filtered - guess.other_data > (known ? 0.45 : 0.05)) {
    doubts.push_back(
        fmt::format("it leaves out datagrams with {:.0f}% of the stream's bytes", 100 * filtered));
  }
}

bool has_fixed_hole(const Trial::Outcome& outcome) {
  const Faults& faults = outcome.faults;
  return faults.frames >= 4 ? faults.never_filled > 0
                            : fraction(faults.never_filled_inside, outcome.frame_bytes) > 0.1;
}

/// Without a witness, a third is more loss than a network that is in use has.
double credible_loss(std::optional<double> counted_loss) {
  return counted_loss ? 2 * *counted_loss : 1.0 / 3;
}

void check_missing(const Trial::Outcome& outcome, std::optional<double> counted_loss,
                   Doubts& doubts) {
  const Faults& faults = outcome.faults;
  const auto frames = static_cast<double>(faults.frames);
  const double timeless = timeless_of(outcome);
  const double missing = timeless / (frames + timeless);
  if (missing > std::min(credible_loss(counted_loss), 0.6) || (missing > 0 && faults.gaps_recur)) {
    doubts.push_back(fmt::format("it reports {} frames missing where the stream shows no gap",
                                 format_count(outcome.frames.missing)));
  }
}

void check_holes(const Trial::Outcome& outcome, std::optional<double> counted_loss,
                 Doubts& doubts) {
  const Faults& faults = outcome.faults;
  const auto frames = static_cast<double>(faults.frames);
  const double holes = holes_of(outcome) / frames;
  const bool witnessed = counted_loss && *counted_loss > 0.8 * holes;
  // Losses that fall at random would leave this many frames complete.
  const double spared =
      frames * std::pow(1 - holes, fraction(outcome.packets.placed, faults.frames));
  if (holes > std::clamp(credible_loss(counted_loss), 0.1, 0.6)) {
    doubts.push_back(fmt::format(
        "{:.0f}% of its frames' bytes stay empty, and no counter shows such a loss", 100 * holes));
  } else if (!witnessed && faults.damaged >= 6 && 2 * faults.damaged > faults.frames &&
             (fraction(std::max(faults.start_late, faults.stop_early), faults.damaged) > 0.9 ||
              (outcome.frames.complete == 0 && spared > 4))) {
    doubts.emplace_back("its frames differ in length too regularly to tell whether that is a loss");
  }
}

void check_restarts(const Guess& guess, const Trial::Outcome& outcome, Doubts& doubts) {
  // A sender can restart at once, but one that keeps doing so has a counter that was misread.
  const std::uint64_t sudden = outcome.faults.restarts_without_pause;
  if (sudden > (guess.preset.empty() ? 2 : outcome.faults.frames / 4 + 2))
    doubts.push_back(fmt::format("it reports {} restarts where the stream does not pause", sudden));
}

}  // namespace

Doubts doubts_about(const Guess& guess, const Trial::Outcome& outcome,
                    std::optional<double> counted_loss) {
  Doubts doubts = guess.doubts;
  // After a restart, a running counter's values may repeat.
  if (outcome.restarts > 0) counted_loss.reset();
  if (outcome.faults.frames == 0) {
    doubts.emplace_back("it gives no frame");
  } else if (has_fixed_hole(outcome)) {
    doubts.push_back(fmt::format("the same {} bytes are missing from every frame",
                                 format_count(outcome.faults.never_filled)));
  } else {
    check_missing(outcome, counted_loss, doubts);
    if (guess.preset.empty()) check_holes(outcome, counted_loss, doubts);
  }
  check_packets(guess, outcome, doubts);
  check_restarts(guess, outcome, doubts);
  return doubts;
}

bool fits_but_for_holes(const Guess& guess, const Trial::Outcome& outcome) {
  if (outcome.faults.damaged < 2) return false;
  Doubts doubts;
  check_missing(outcome, {}, doubts);
  check_packets(guess, outcome, doubts);
  check_restarts(guess, outcome, doubts);
  return doubts.empty();
}

bool disguises_holes(const Trial::Outcome& outcome, const Trial::Outcome& lossy) {
  const bool shorter = outcome.frame_bytes < lossy.frame_bytes;
  const bool as_missing_frames = shorter && outcome.frames.missing > lossy.frames.missing &&
                                 2 * outcome.lost_packets > lossy.lost_packets;
  const bool as_restarts = outcome.restarts >= lossy.restarts + lossy.faults.frames / 2;
  const bool as_misfits = shorter && outcome.packets.malformed > lossy.packets.malformed;
  return as_missing_frames || as_restarts || as_misfits;
}

double fitness_of(const Trial::Outcome& outcome) {
  const PacketCounts& packets = outcome.packets;
  if (outcome.faults.frames == 0) return 0;
  const std::uint64_t taken = packets.received - packets.filtered;
  const auto frames = static_cast<double>(outcome.faults.frames);
  // Frames that the clock shows to be missing are no fault of the layout's.
  double filled = (frames - holes_of(outcome)) / (frames + timeless_of(outcome));
  if (outcome.frames.complete == 0 && outcome.faults.frames == 2) filled /= 2;
  const auto restarts = static_cast<double>(outcome.faults.restarts_without_pause);
  return (1 - fraction(outcome.filtered_bytes, outcome.bytes)) *
         fraction(std::min(packets.placed + outcome.copies, taken), taken) * filled /
         (1 + 0.05 * restarts);
}

}  // namespace headrace::inspect
