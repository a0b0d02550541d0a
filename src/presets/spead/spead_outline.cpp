#include "presets/spead/spead_outline.hpp"

namespace headrace::spead {

Outline::Outline(std::span<const std::uint64_t> wanted) {
  for (std::uint64_t id = kCounter; id <= kControl; ++id) sought_.push_back({id});
  for (const std::uint64_t id : wanted) sought_.push_back({id});
}

void Outline::learn(const Header& header, Bytes head) {
  constexpr std::uint64_t kAllBits = ~std::uint64_t{0};
  value_mask_ = header.value_mask();
  lists_items_ = lists_descriptors_ = false;
  found_.reset();
  for (Sought& sought : sought_) sought.at = 0;
  words_.resize(header.count() + 1);
  words_[0] = {load<std::uint64_t>(head.data()), kAllBits};
  for (std::size_t i = 0; i < header.count(); ++i) {
    const Item item = header[i];
    const std::size_t at = (i + 1) * kItemBytes;
    words_[i + 1] = {load<std::uint64_t>(&head[at]),
                     item.immediate ? __builtin_bswap64(~value_mask_) : kAllBits};
    lists_items_ |= !item.immediate && item.id != 0;
    lists_descriptors_ |= !item.immediate && item.id == kDescriptor;
    for (Sought& sought : sought_) {
      if (item.immediate && sought.id == item.id) sought.at = at;
    }
  }
}

Extent Outline::data(Bytes head, std::optional<std::uint64_t> wanted, std::uint64_t heap_length,
                     std::uint64_t expected_size) {
  if (!found_ || found_->heap_length != heap_length || found_->expected_size != expected_size) {
    const std::optional<Header> header = Header::of(head);
    found_ = {heap_length, expected_size,
              header ? header->data(wanted, heap_length, expected_size) : Extent{}};
  }
  return found_->data;
}

}  // namespace headrace::spead
