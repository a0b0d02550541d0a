#include "compute/work.hpp"

#include <algorithm>

namespace headrace {

std::uint32_t Work::span_for(const Fragment& fragment) {
  const auto continues = [&](std::uint32_t span) {
    // The zero-copy buffers of two ports may be adjacent, but one transfer must not cover both.
    if (spans[span].residence != fragment.residence ||
        (fragment.residence != Residence::ring && spans[span].port != fragment.port)) {
      return false;
    }
    return reinterpret_cast<std::uintptr_t>(fragment.data) -
               reinterpret_cast<std::uintptr_t>(spans[span].end) <=
           kWidestGap;
  };
  const auto count = static_cast<std::uint32_t>(spans.size());
  if (recent_span_ < count && continues(recent_span_)) return recent_span_;
  for (std::uint32_t back = 1; back <= count && back <= kMaxPorts; ++back) {
    if (continues(count - back)) return count - back;
  }
  spans.push_back({fragment.data, fragment.data, 0, fragment.residence, fragment.port});
  return count;
}

void Work::place(std::uint32_t slot, const Fragment& fragment, bool copy) {
  placed_bytes += fragment.total_bytes();
  if (copy) {
    payloads.push_back(
        {copies.data() + copies.size(), slot, fragment.position, fragment.size, kCopied});
    copies.insert(copies.end(), fragment.data, fragment.data + fragment.size);
    return;
  }
  recent_span_ = span_for(fragment);
  Span& span = spans[recent_span_];
  span.end = fragment.data + std::size_t{fragment.count - 1U} * fragment.stride + fragment.size;
  span.payload_bytes += fragment.total_bytes();
  const std::uint32_t per_copy =
      fragment.count > 1 ? std::max(kMaxCopyBytes / fragment.size, 1U) : 1;
  for (Fragment rest = fragment; rest.count > 0; rest.drop_front(payloads.back().count)) {
    payloads.push_back({rest.data, slot, rest.position, rest.size, recent_span_,
                        static_cast<std::uint16_t>(std::min<std::uint32_t>(rest.count, per_copy)),
                        rest.stride});
  }
}

void Work::clear() {
  payloads.clear();
  spans.clear();
  finishes.clear();
  holes.clear();
  frame_copies.clear();
  copies.clear();
  placed_bytes = 0;
}

}  // namespace headrace
