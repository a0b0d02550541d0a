#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "core/extents.hpp"
#include "core/high_gain_meta.hpp"
#include "core/parallel_copy.hpp"
#include "memory/buffer.hpp"
#include "transport/batch/batch.hpp"
#include "transport/join/joined_stream.hpp"
#include "transport/join/matcher.hpp"

namespace headrace {

/// Carries out a Matcher's steps. It holds the relays' batches, copies their parts into batches of
/// joined frames, and releases each once its last part is copied. One thread uses it, on which the
/// subscriber's GPU is current.
class PartCopier {
 public:
  /// `doorbell` is notified when the user releases a joined batch.
  PartCopier(std::size_t relays, const SubscriberOptions& options,
             std::shared_ptr<Doorbell> doorbell);

  /// It must come before the first part, and between batches. Later streams may not differ from the
  /// first in their type or shape.
  void describe(const JoinedStream& joined);
  void add(Batch batch);
  /// Returns false, and does nothing, if the step's frame does not fit the open batch, or if there
  /// is no room to open one.
  bool take(const Matcher::Step& step);
  /// Waits for the copies, and returns the open batch if there is one.
  std::unique_ptr<Batch::State> finish();
  /// Takes back the memory of the joined batches that have been released.
  void reclaim();

  [[nodiscard]] bool awaits_gpu() const;
  /// How many frames a relay's batches have that are still held.
  [[nodiscard]] std::uint64_t held_frames(std::size_t relay) const { return inputs_[relay].frames; }
  /// The room for joined frames.
  [[nodiscard]] std::uint64_t capacity_bytes() const { return buffer_ ? buffer_->size() : 0; }

 private:
  /// Parts of one relay that lie back to back, and go to consecutive frames of the open batch.
  struct Stretch {
    const std::byte* from = nullptr;  // It is null for absent parts.
    std::size_t first = 0;
    std::size_t count = 0;
  };
  struct Lent {
    ByteRange range;
    const ConnectionState* owner;
  };
  struct Input {
    std::deque<Batch> batches;
    std::size_t next = 0;  // The head's index in the first batch.
    std::uint64_t frames = 0;
    Stretch stretch;
  };

  void allocate();
  void fill_blanks(const StreamInfo& stream);
  bool open(const Matcher::Step& step);
  void append(const Matcher::Step& step);
  void add_meta(std::string_view meta);
  void extend(std::size_t relay, const std::byte* part);
  void copy_stretch(std::size_t relay);
  void advance(std::size_t relay);

  const SubscriberOptions& options_;
  std::shared_ptr<Doorbell> doorbell_;
  std::uint64_t relay_id_;
  std::vector<Input> inputs_;
  std::vector<Batch> spent_;  // Copies from these may be under way.
  // The last is the present one. The others stay until their batches are back.
  std::vector<std::shared_ptr<ConnectionState>> connections_;
  std::size_t part_bytes_ = 0;
  std::size_t frame_bytes_ = 0;
  std::size_t largest_batch_ = 0;
  std::shared_ptr<Buffer> buffer_;
  Extents free_;
  std::map<std::uint64_t, Lent> lent_;
  Buffer blanks_;  // Some absent parts, back to back.
  std::unique_ptr<Batch::State> open_;
  ByteRange room_;  // What the open batch may fill.
  std::size_t meta_bytes_ = 0;
  std::vector<std::string_view> metas_;  // Those of one frame's parts.
  HighGainMeta high_gain_;
  std::uint64_t sequence_ = 0;
  ParallelCopy cpu_;
  std::optional<gpu::Event> copied_;
  // This is last, since destroying it waits for the copies.
  std::shared_ptr<CUstream_st> stream_;
};

}  // namespace headrace
