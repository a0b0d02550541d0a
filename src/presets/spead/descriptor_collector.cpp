#include "presets/spead/descriptor_collector.hpp"

#include <algorithm>

namespace headrace::spead {

bool DescriptorCollector::add(const Flow& flow, const Header& header, Bytes packet) {
  constexpr std::uint64_t kPatience = 1024;  // Other flows' packets may come in between.
  const auto heap = header.immediate(kCounter);
  const auto offset = header.immediate(kHeapOffset);
  const auto size = header.immediate(kPayloadLength);
  ++packets_;
  if (!heap || !offset || !size) return false;
  for (std::size_t i = 0; i < header.count() && partial_.size() < kMaxDescriptors; ++i) {
    const Item item = header[i];
    const auto is_this = [&](const Partial& one) {
      return one.start == item.value && one.heap == *heap && one.flow == flow;
    };
    if (!item.immediate && item.id == kDescriptor && std::ranges::none_of(partial_, is_this))
      partial_.push_back({flow, *heap, item.value, packets_ + kPatience, {}});
  }

  const Bytes payload =
      packet.subspan(header.bytes(), std::min(*size, packet.size() - header.bytes()));
  bool completed = false;
  for (Partial& partial : partial_) {
    const std::uint64_t at = partial.start + partial.bytes.size() - *offset;
    if (partial.heap != *heap || partial.flow != flow || at >= payload.size()) continue;
    const Bytes more = payload.subspan(
        at, std::min(payload.size() - at, kMaxDescriptorBytes - partial.bytes.size()));
    partial.bytes.insert(partial.bytes.end(), more.begin(), more.end());
    const bool whole = keep_if_whole(partial);
    if (whole || partial.bytes.size() == kMaxDescriptorBytes) partial.deadline = 0;
    completed |= whole;
  }
  std::erase_if(partial_, [&](const Partial& partial) { return partial.deadline < packets_; });
  return completed;
}

bool DescriptorCollector::keep_if_whole(const Partial& partial) {
  const auto header = Header::of(partial.bytes);
  if (!header ||
      header->bytes() + header->immediate(kPayloadLength).value_or(0) > partial.bytes.size()) {
    return false;
  }
  if (const auto descriptor = Descriptor::parse(partial.bytes)) {
    if (descriptors_.size() < kMaxDescriptors || descriptors_.contains(descriptor->item))
      descriptors_.insert_or_assign(descriptor->item, *descriptor);
  }
  return true;
}

const Descriptor* DescriptorCollector::find(std::uint64_t item) const {
  const auto found = descriptors_.find(item);
  return found == descriptors_.end() ? nullptr : &found->second;
}

}  // namespace headrace::spead
