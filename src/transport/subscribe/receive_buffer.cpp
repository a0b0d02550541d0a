#include "transport/subscribe/receive_buffer.hpp"

#include <algorithm>
#include <utility>

namespace headrace {

ReceiveBuffer::ReceiveBuffer(ucx::Context context, const SubscriberOptions& options,
                             std::uint64_t bytes)
    : context_(std::move(context)), options_(options), bytes_(bytes), free_(bytes) {
  for (const std::span<std::byte> region : options.regions) {
    if (!region.empty()) regions_.emplace_back(context_, region, options.memory);
  }
}

ReceiveBuffer::Allocation ReceiveBuffer::adopt(std::shared_ptr<void> owner, Bytes bytes) const {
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

ReceiveBuffer::Allocation ReceiveBuffer::adopt(Buffer buffer) const {
  const Bytes bytes = buffer.bytes();
  return adopt(std::make_shared<Buffer>(std::move(buffer)), bytes);
}

const ReceiveBuffer::Allocation& ReceiveBuffer::buffer() {
  if (!buffer_) buffer_ = adopt(Buffer(options_.memory, bytes_));
  return *buffer_;
}

void ReceiveBuffer::prepare(bool pinned) {
  if (options_.allocate) return;
  const bool pins = pinned && options_.memory == MemoryKind::host;
  buffer_ = adopt(Buffer(pins ? MemoryKind::pinned : options_.memory, bytes_));
}

std::optional<ReceiveBuffer::Allocation> ReceiveBuffer::take(ByteRange range) {
  if (!free_.take(range)) return std::nullopt;
  const Allocation& whole = buffer();
  return Allocation{{whole.data, whole.data.get() + range.offset}, whole.registration};
}

ReceiveBuffer::Allocation ReceiveBuffer::own(std::shared_ptr<void> supplied,
                                             std::uint64_t bytes) const {
  if (!supplied) return adopt(Buffer::untouched(options_.memory, bytes));
  const auto* const start = static_cast<const std::byte*>(supplied.get());
  return adopt(std::move(supplied), {start, bytes});
}

ReceiveBuffer::Allocation ReceiveBuffer::scratch(std::uint64_t bytes) {
  return options_.allocate ? adopt(Buffer::untouched(options_.memory, bytes)) : buffer();
}

}  // namespace headrace
