#pragma once

#include <cstdint>
#include <vector>

#include "assemble/frame_sink.hpp"

namespace headrace {

/// Copies of packets, so that the packet ring is not held up while the assembler waits for more.
class HeldPackets {
 public:
  /// Each fragment's `kept` has `fields` values.
  explicit HeldPackets(std::uint32_t fields) : fields_(fields) {}

  void add(const Fragment& fragment, FrameSink& sink) {
    fragments_.push_back(fragment);
    payloads_.resize(payloads_.size() + fragment.size);
    if (fragment.size > 0) sink.fetch(fragment, &payloads_[payloads_.size() - fragment.size]);
    kept_.insert(kept_.end(), fragment.kept, fragment.kept + fields_);
  }

  [[nodiscard]] std::size_t size() const { return fragments_.size(); }
  [[nodiscard]] std::size_t bytes() const { return payloads_.size(); }
  [[nodiscard]] bool has_payloads_of(const HeldPackets& other) const {
    return payloads_ == other.payloads_;
  }
  /// The latest packet's header. Its pointers are no longer valid.
  [[nodiscard]] const Fragment& latest() const { return fragments_.back(); }

  /// The packets, which point into the copies.
  [[nodiscard]] std::vector<Fragment> fragments() const {
    std::vector<Fragment> fragments = fragments_;
    const std::byte* payload = payloads_.data();
    const std::uint64_t* kept = kept_.data();
    for (Fragment& fragment : fragments) {
      fragment.residence = Residence::ring;
      fragment.kept = kept;
      kept += fields_;
      fragment.data = payload;
      payload += fragment.size;
    }
    return fragments;
  }

 private:
  std::uint32_t fields_;
  std::vector<Fragment> fragments_;
  std::vector<std::byte> payloads_;
  std::vector<std::uint64_t> kept_;
};

}  // namespace headrace
