#include "presets/spead/descriptor_check.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <set>

#include "core/log.hpp"

namespace headrace::spead {
namespace {

/// A complex number and a pair of floats are the same bytes, and so are a bfloat16 and the uint16
/// that has to describe it.
DType scalar_of(DType dtype) {
  if (dtype == DType::complex64) return DType::float32;
  if (dtype == DType::complex128) return DType::float64;
  return dtype == DType::bfloat16 ? DType::uint16 : dtype;
}

std::uint64_t bytes_in(const ArrayType& array) {
  return std::accumulate(array.shape.begin(), array.shape.end(), size_of(array.dtype),
                         std::multiplies());
}

/// The strides in bytes of the axes that lie within one item, without that of the scalars.
std::set<std::uint64_t> strides_within(const ArrayType& array, std::uint64_t item_bytes) {
  std::set<std::uint64_t> strides;
  std::uint64_t stride = size_of(array.dtype);
  for (auto length = array.shape.rbegin(); length != array.shape.rend() && stride < item_bytes;
       stride *= *length++) {
    if (stride > size_of(scalar_of(array.dtype))) strides.insert(stride);
  }
  return strides;
}

}  // namespace

void DescriptorCheck::add(const Datagram& datagram) {
  const auto header = Header::of(datagram.head);
  if (!header) return;
  has_news_ |= collector_.add(datagram.flow, *header, datagram.head);
  busy_ = has_news_ || collector_.is_waiting();
  if (!has_news_) return;
  const std::uint64_t length = header->immediate(kHeapLength).value_or(0);
  const Extent data = header->data(item_, length != 0 ? length : kAbsent);
  if (data.size == 0) return;
  const std::uint64_t item = header->id_of(data);
  const Descriptor* descriptor = collector_.find(item);
  if (descriptor == nullptr && collector_.is_waiting()) return;
  has_news_ = false;
  busy_ = collector_.is_waiting();
  if (descriptor == nullptr) return;
  rests_until_ = datagram.time + 1s;

  std::uint64_t item_bytes = data.size;
  if (item_bytes > kAbsent / 2) {  // The heap does not say where its last item ends.
    item_bytes = std::accumulate(descriptor->shape.begin(), descriptor->shape.end(),
                                 std::uint64_t{descriptor->bits / 8}, std::multiplies());
  }
  const auto problem = contradiction(*descriptor, item_bytes);
  if (!problem) return;
  rests_until_ = Time::max();
  if (warned_->exchange(true)) return;
  log::warn(
      "the pipeline declares frames of {}, but the sender's SPEAD descriptor says that item "
      "{:#x} {}",
      frame_.text(), item, *problem);
}

std::optional<std::string> DescriptorCheck::contradiction(const Descriptor& descriptor,
                                                          std::uint64_t item_bytes) const {
  const std::optional<ArrayType> item = descriptor.array(item_bytes);
  if (!item) {
    if (descriptor.bits % 8 == 0 || frame_.dtype == DType::uint8) return std::nullopt;
    return fmt::format(
        "has packed elements of {} bits; set frame.dtype to uint8, and give "
        "frame.shape in bytes",
        descriptor.bits);
  }
  const std::set<std::uint64_t> declared = strides_within(frame_, item_bytes);
  const std::set<std::uint64_t> described = strides_within(*item, item_bytes);
  const bool fits = !whole_frames_ || bytes_in(frame_) == item_bytes;
  // Bytes that stand for larger elements, or that have no axes, are taken to be raw on purpose.
  if (fits && frame_.dtype == DType::uint8 && (size_of(item->dtype) > 1 || declared.empty()))
    return std::nullopt;

  std::vector<std::string> changes;
  // Joining or splitting axes keeps the elements in their order, but exchanging axes does not.
  if (!fits ||
      !(std::ranges::includes(declared, described) || std::ranges::includes(described, declared))) {
    changes.push_back(fmt::format("{} [{}]",
                                  whole_frames_ ? "frame.shape to" : "frame.shape to end in",
                                  fmt::join(item->shape, ", ")));
  }
  if (changes.empty() ? scalar_of(frame_.dtype) != scalar_of(item->dtype)
                      : frame_.dtype != item->dtype) {
    // Elements of another size need another shape to fill the same bytes.
    if (changes.empty() && size_of(frame_.dtype) != size_of(item->dtype))
      changes.emplace_back("frame.shape to match");
    changes.push_back(fmt::format("frame.dtype to {}", name_of(item->dtype)));
  }
  if (size_of(item->dtype) > 1 && frame_.big_endian != item->big_endian)
    changes.push_back(fmt::format("frame.byte_order to {}", item->big_endian ? "big" : "little"));
  if (changes.empty()) return std::nullopt;
  return fmt::format("is {}; set {}", item->text(), fmt::join(changes, " and "));
}

}  // namespace headrace::spead
