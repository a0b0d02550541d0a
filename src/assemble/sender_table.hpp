#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "assemble/frame_key.hpp"
#include "assemble/frame_sink.hpp"

namespace headrace {

inline constexpr std::size_t kMaxSenders = 256;

using SenderIndex = std::uint8_t;
using SenderSet = std::bitset<kMaxSenders>;

/// Who has sent packets for one frame.
struct FrameSenders {
  SenderSet placed;
  /// Those that sent bytes which another sender had already supplied.
  SenderSet overlapped;
  bool has_new_sender = false;
};

/// Knows each sender, and which of them may share a frame. A sender is one source address on one
/// port, so that each of two redundant paths is a sender of its own.
///
/// Modules send different parts of a frame, and redundant paths send the same bytes; both may share
/// frames. Senders whose payloads differ for the same bytes are rivals, and may not.
class SenderTable {
 public:
  struct Sender {
    SenderId id;
    std::uint16_t port = 0;
    Time first_heard;
    Time last_heard;
    Time interrupted;  ///< When it last came out of a silence, or its ids went back.
    std::uint64_t latest_id = 0;
    /// The run and unwrapped id of its furthest packet that was placed or counted.
    std::optional<FrameKey> furthest;
    std::optional<FrameKey> leap;  ///< The frame of its latest packet, if that leapt ahead.
    std::uint64_t furthest_id = 0;
    std::uint32_t latest_position = 0;
    /// Whether it has had no silence since that packet.
    bool active = false;
    /// Whether another sender was ahead of it at that packet.
    bool behind = false;
    /// Whether it has gone on in its run for `timeout` after another sender restarted.
    bool left_behind = false;
    std::uint32_t misfits = 0;  ///< Its packets in a row that were neither placed nor compared.
    SenderSet rivals;
    /// How many of its payloads have differed from another sender's, and matched since.
    std::uint32_t differences = 0;
    std::uint32_t matches = 0;
    Time last_differed;
  };

  enum class Verdict : std::uint8_t {
    trusted,
    contested,   ///< A rival may yet send other bytes for it, or one of its senders may prove to be
                 ///< one.
    unverified,  ///< Its senders overlap, and their payloads have not been compared yet.
    mixed,
  };

  SenderTable(Duration timeout, FrameSink& sink) : timeout_(timeout), sink_(sink) {}

  /// Finds the fragment's sender, and adds it if it is new.
  SenderIndex index_of(const Fragment& fragment) {
    const Recent& recent = recent_[recent_slot(fragment.sender, fragment.port)];
    return recent.port == fragment.port && recent.id == fragment.sender ? recent.index
                                                                        : look_up(fragment);
  }
  Sender& operator[](SenderIndex index) { return senders_[index]; }
  [[nodiscard]] std::size_t size() const { return senders_.size(); }
  /// Whether a different sender on the same port has sent packets of this run.
  [[nodiscard]] bool shares_port(SenderIndex index, std::uint32_t run) const;
  [[nodiscard]] bool any_share_a_port(std::uint32_t run) const;

  /// Records that one sender's payload did or did not equal another's for the same bytes.
  void note_comparison(SenderIndex first, SenderIndex second, bool same, Time time);
  void make_rivals(SenderIndex first, SenderIndex second);
  /// Judges a frame whose first packet came at `time`.
  [[nodiscard]] Verdict judge(const FrameSenders& frame, Time time) const {
    return any_rivals_ || frame.has_new_sender || frame.overlapped.any()
               ? judge_overlaps(frame, time)
               : Verdict::trusted;
  }
  /// Names the senders of a frame that is not complete because of them, once for each such set.
  void warn_of(const SenderSet& senders);
  /// Warns if many packets in a row have been of no use, beside another sender's on the same port,
  /// or with `any_port` on any.
  void note_misfit(SenderIndex index, bool any_port);
  /// Warns if a known sender has begun a run with the ids that another host has just used.
  void warn_of_turns(SenderIndex index, SenderIndex earlier);
  void warn_of_rivals(SenderIndex index) {
    if (senders_[index].rivals.any()) warn_of(SenderSet(senders_[index].rivals).set(index));
  }

 private:
  struct Recent {
    SenderId id;
    std::uint16_t port = kMaxPorts;
    SenderIndex index = 0;
  };

  static std::size_t recent_slot(SenderId id, std::uint16_t port) {
    constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    return (id.key() + (std::uint64_t{port} << 48U)) * kGoldenRatio >> 54U;
  }
  SenderIndex look_up(const Fragment& fragment);
  /// Whether to give a warning about these senders, which is once and for a limited number of sets.
  bool is_news(const SenderSet& senders);
  [[nodiscard]] std::optional<SenderIndex> make_room(Time time);
  [[nodiscard]] Verdict judge_overlaps(const FrameSenders& frame, Time time) const;

  Duration timeout_;
  FrameSink& sink_;
  std::vector<Sender> senders_;
  std::map<std::pair<SenderId, std::uint16_t>, SenderIndex> indices_;
  std::array<Recent, 1024> recent_{};  // Saves the look-up in `indices_` for nearly every packet.
  Time full_until_;
  bool warned_of_limit_ = false;
  bool any_rivals_ = false;
  std::vector<SenderSet> warned_of_;
};

}  // namespace headrace
