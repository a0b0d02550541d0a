#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "assemble/frame_key.hpp"
#include "assemble/frame_sink.hpp"

namespace headrace {

/// An id as the sender wrote it, and its index in its run, which does not wrap.
struct UnwrappedId {
  std::uint64_t id = 0;
  std::int64_t index = 0;
};

/// The stream between two restarts: how far it has come, and how its ids map to frames.
class SenderRun {
 public:
  /// `first` holds the packets that began the run.
  SenderRun(const AssemblyRules& rules, std::uint32_t number, std::span<const Fragment> first,
            bool after_silence);

  [[nodiscard]] std::uint32_t number() const { return number_; }
  [[nodiscard]] std::uint64_t epoch() const { return epoch_; }
  /// When its first packet came, and when the run was confirmed.
  [[nodiscard]] Time first_packet() const { return first_packet_; }
  [[nodiscard]] Time began() const { return began_; }
  [[nodiscard]] UnwrappedId start() const { return start_; }
  /// The furthest progress of any port.
  [[nodiscard]] UnwrappedId front() const { return front_; }
  /// Where and when the run began, or last resumed after a silence.
  [[nodiscard]] UnwrappedId resumed_at() const { return resumed_at_; }
  [[nodiscard]] Time resumed() const { return resumed_; }
  void resume(Time time) {
    advance_front(furthest_);
    resumed_at_ = furthest_;
    resumed_ = time;
  }
  /// Notes a packet that was placed, whether or not another confirms its id.
  void reach(UnwrappedId id) {
    if (id.index > furthest_.index) furthest_ = id;
  }
  /// A short packet with this index was the last of a stream that counts packets.
  void end_at(std::int64_t index) { end_ = index; }
  [[nodiscard]] bool has_ended() const { return end_.has_value(); }
  [[nodiscard]] bool is_past_end(std::int64_t index) const { return end_ && index >= *end_; }
  /// Whether a silence lies between this run and the one before.
  [[nodiscard]] bool after_silence() const { return after_silence_; }
  /// The bytes for each id: a payload where ids count packets, 1 where they count bytes, or else 0.
  [[nodiscard]] std::uint32_t packet_bytes() const { return packet_bytes_; }

  /// How many ids `frames` frames cover.
  [[nodiscard]] std::int64_t span_of(std::int64_t frames) const;
  /// The longest step between two frames that a stream with uneven steps is taken to make.
  [[nodiscard]] static std::int64_t widest_step(const Numbering& numbering);

  [[nodiscard]] FrameKey frame_at(std::int64_t index) const;
  /// Where the fragment's first byte belongs in that frame.
  [[nodiscard]] std::uint32_t position_of(std::int64_t index, const Fragment& fragment) const;

  /// Moves the front forwards to `current`, and updates the estimate of an uneven step.
  void advance_front(UnwrappedId current);

 private:
  std::uint32_t number_;
  std::uint64_t epoch_;
  Time first_packet_;
  Time began_;
  bool after_silence_;
  std::uint32_t frame_bytes_;
  std::uint32_t packet_bytes_ = 0;
  bool uneven_;
  // Ids for each frame. Where steps are uneven it is an estimate, and 0 until there is one.
  std::int64_t step_;
  std::int64_t widest_step_;
  UnwrappedId start_;
  UnwrappedId front_;
  UnwrappedId furthest_;
  UnwrappedId resumed_at_;
  Time resumed_;
  std::optional<std::int64_t> end_;
};

/// The earliest id among a candidate's packets, allowing for the wrap.
std::uint64_t earliest_id(const Numbering& numbering, std::span<const Fragment> fragments);

}  // namespace headrace
