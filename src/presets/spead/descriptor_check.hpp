#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "presets/spead/descriptor_collector.hpp"

namespace headrace::spead {

/// Warns if the descriptor of a stream's data contradicts the pipeline's `frame`. All copies of an
/// object together warn once.
class DescriptorCheck {
 public:
  /// `item` is the pipeline's `layout.item`. With `whole_frames`, each heap is a frame.
  DescriptorCheck(ArrayType frame, std::optional<std::uint64_t> item, bool whole_frames)
      : frame_(std::move(frame)), item_(item), whole_frames_(whole_frames) {}

  /// Whether `add` needs a packet. Some senders put descriptors in every heap, so the check rests
  /// after each comparison.
  [[nodiscard]] bool wants(bool lists_descriptors, Time time) const {
    return busy_ || (lists_descriptors && time >= rests_until_);
  }
  void add(const Datagram& datagram);

 private:
  /// Returns what to change, or nothing if the frame is a fair reading of the item.
  [[nodiscard]] std::optional<std::string> contradiction(const Descriptor& descriptor,
                                                         std::uint64_t item_bytes) const;

  ArrayType frame_;
  std::optional<std::uint64_t> item_;
  bool whole_frames_;
  DescriptorCollector collector_;
  bool has_news_ = false;  // A descriptor has come, and no heap with data since.
  bool busy_ = false;
  Time rests_until_ = Time::min();
  std::shared_ptr<std::atomic<bool>> warned_ = std::make_shared<std::atomic<bool>>(false);
};

}  // namespace headrace::spead
