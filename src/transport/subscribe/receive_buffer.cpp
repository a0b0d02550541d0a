#include "transport/subscribe/receive_buffer.hpp"

#include <algorithm>
#include <utility>

namespace headrace {

Landing::Landing(ucx::Context context, const SubscriberOptions& options, std::uint64_t bytes)
    : context_(std::move(context)), options_(options), bytes_(bytes), free_(bytes) {
  for (const std::span<std::byte> region : options.regions) {
    if (!region.empty()) regions_.emplace_back(context_, region, options.memory);
  }
}

Landing::Spot Landing::adopt(std::shared_ptr<void> owner, Bytes bytes) const {
  struct Registered {
    std::shared_ptr<void> owner;
    ucx::Registration registration;
  };
  const auto region =
      std::ranges::find_if(regions_, [&](const auto& known) { return known.covers(bytes); });
  const auto kept = std::make_shared<const Registered>(Registered{
      std::move(owner),
      region != regions_.end() ? *region : ucx::Registration(context_, bytes, options_.memory)});
  return {{kept, const_cast<std::byte*>(bytes.data())}, kept->registration};
}

Landing::Spot Landing::adopt(Buffer buffer) const {
  const Bytes bytes = buffer.bytes();
  return adopt(std::make_shared<Buffer>(std::move(buffer)), bytes);
}

const Landing::Spot& Landing::buffer() {
  if (!buffer_) buffer_ = adopt(Buffer(options_.memory, bytes_));
  return *buffer_;
}

std::optional<Landing::Spot> Landing::take(ByteRange range) {
  if (!free_.take(range)) return std::nullopt;
  const Spot& whole = buffer();
  return Spot{{whole.data, whole.data.get() + range.offset}, whole.registration};
}

std::optional<Landing::Spot> Landing::find(const Offer& offer) const {
  if (!options_.allocate) return adopt(Buffer::untouched(options_.memory, offer.size_bytes));
  std::shared_ptr<void> memory = options_.allocate(offer);
  if (!memory) return std::nullopt;
  const Bytes bytes{static_cast<const std::byte*>(memory.get()), offer.size_bytes};
  return adopt(std::move(memory), bytes);
}

Landing::Spot Landing::scratch(std::uint64_t bytes) {
  return options_.allocate ? adopt(Buffer::untouched(options_.memory, bytes)) : buffer();
}

}  // namespace headrace
