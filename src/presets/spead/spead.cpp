#include <algorithm>
#include <atomic>
#include <utility>

#include "core/fail.hpp"
#include "core/log.hpp"
#include "core/units.hpp"
#include "layout/coalesce.hpp"
#include "layout/flow_table.hpp"
#include "presets/spead/descriptor_check.hpp"
#include "presets/spead/spead.hpp"
#include "presets/spead/spead_header.hpp"
#include "presets/spead/spead_heaps.hpp"
#include "presets/spead/spead_outline.hpp"

namespace headrace {
namespace spead {
namespace {

enum FieldIndex : std::uint8_t { kHeap = LayoutSpec::kBuiltIn, kLength, kOffset };

constexpr std::uint64_t kDefaultDataItem = 0x4300;

/// Reads SPEAD packets, and finds the bytes in each that belong to its heap's data item.
///
/// Senders choose their heap counters independently, so each flow has its own `Heaps`, and all
/// packets of a heap must reach the same reader. Where the data's place is a guess, the packet with
/// its first byte is rejected, so that no frame is complete on a guess alone. If the heap's list of
/// items then contradicts the guess, the rest of the heap is rejected too.
class Reader final : public Format {
 public:
  Reader(const LayoutSpec& spec, std::uint32_t frame_bytes, std::optional<std::uint64_t> item,
         std::optional<ArrayType> frame)
      : item_(item),
        frame_(std::move(frame)),
        position_(spec.position),
        heap_bytes_(spec.position.room_of(kOffset, frame_bytes)),
        frame_bytes_(frame_bytes),
        counts_heaps_(spec.id.fields()[kHeap]),
        whole_frames_(spec.position.fields().count() == 1),
        needed_(spec.id.fields() | spec.position.fields()),
        usual_bytes_(heap_bytes_) {
    for (const LayoutSpec::Accept& rule : spec.accept) needed_.set(rule.field);
    std::vector<std::uint64_t> ids;
    for (std::size_t field = 0; field < spec.fields.size(); ++field) {
      if (const std::uint64_t id = spec.fields[field].spead_item; id != 0)
        wanted_.push_back({field, ids.emplace_back(id), spec.fields[field].name});
    }
    outline_ = Outline(ids);
    items_.resize(wanted_.size());
    if (frame_) descriptor_check_.emplace(*frame_, item_, whole_frames_);
  }

  [[nodiscard]] std::unique_ptr<Format> clone_for_thread() const override {
    return std::make_unique<Reader>(*this);
  }

  void begin_run() override {
    flows_.for_each([](Heaps& heaps) { heaps.forget_heaps(); });
  }

  ParseResult read(const Datagram& datagram, ParsedHeader& parsed) override {
    const Bytes head = datagram.head;
    if (!outline_.fits(head)) {
      const auto header = Header::of(head);
      if (!header || header->count() > kMaxItems) {
        return parsed.because(ParseResult::failed_check,
                              "it has no SPEAD header of up to {} items; is layout.preset right?",
                              kMaxItems);
      }
      outline_.learn(*header, head);
    }
    const std::uint64_t counter = outline_.standard(head, kCounter);
    const std::uint64_t offset = outline_.standard(head, kHeapOffset);
    const std::uint64_t size = outline_.standard(head, kPayloadLength);
    if (counter == kAbsent || offset == kAbsent || size == kAbsent) {
      return parsed.because(ParseResult::failed_check,
                            "it lacks its heap's counter, its offset or its length");
    }
    const std::uint64_t stated_length = outline_.standard(head, kHeapLength);
    const std::uint64_t length = stated_length == kAbsent ? 0 : stated_length;
    FieldValues& values = parsed.values;
    values[kHeap] = counter;
    values[kLength] = length;
    parsed.payload_at = outline_.bytes();
    parsed.payload_size = size;
    if (outline_.bytes() + size > datagram.size) return ParseResult::too_short;
    if (descriptor_check_ && descriptor_check_->wants(outline_.lists_descriptors(), datagram.time))
      descriptor_check_->add(datagram);

    for (std::size_t i = 0; i < items_.size(); ++i) items_[i] = outline_.wanted(head, i);
    std::optional<Extent>& listed = latest_.listed;
    listed.reset();
    if (outline_.lists_items() || (offset == 0 && outline_.standard(head, kControl) != kAbsent))
      listed = outline_.data(head, item_, length != 0 ? length : kAbsent, usual_bytes_);
    const Heaps::Heap& heap =
        heaps_of(datagram.flow).recall(counter, length, listed, usual_bytes_, items_);
    Extent data = heap.data;
    const bool open_ended = data.size > kAbsent / 2;
    if (open_ended) data.size = usual_bytes_;
    if (data.size == 0) {
      return parsed.because(
          counts_heaps_ && wanted_.empty() ? ParseResult::no_frame : ParseResult::filtered,
          "its heap has no data item");
    }
    if (open_ended && offset + size > data.start + data.size) {
      return parsed.because(ParseResult::failed_check,
                            "its heap has more data than the {} bytes that the frame has room "
                            "for; check frame.shape and layout.item",
                            data.size);
    }
    const std::uint64_t begin = std::max(offset, data.start);
    const std::uint64_t end = std::min(offset + size, data.start + data.size);
    if (begin >= end)
      return parsed.because(ParseResult::filtered, "it has none of its heap's data");
    // The first byte of data is never placed on a guess, so no frame is complete on a guess alone.
    if (heap.basis >= Basis::unknown || (heap.basis == Basis::guessed && begin == data.start))
      return parsed.because(ParseResult::failed_check,
                            "the packet that lists its heap's items was lost, or came too late");
    values[kOffset] = begin - data.start;
    parsed.payload_at += begin - offset;
    parsed.payload_size = end - begin;
    latest_.data_bytes = data.size;
    latest_.is_all_data = end - begin == size;
    latest_.usual_bytes = usual_bytes_;
    return require_items(parsed);
  }

  ParseResult follow(ParsedHeader& parsed) override {
    parsed.provisional = heaps_overlap_->load(std::memory_order_relaxed);
    if (latest_.data_bytes == heap_bytes_ || (!whole_frames_ && latest_.data_bytes < heap_bytes_))
      return ParseResult::fragment;
    if (!whole_frames_ && latest_.data_bytes % heap_bytes_ == 0 &&
        latest_.data_bytes <= frame_bytes_)
      return check_step(parsed);
    return parsed.because(ParseResult::failed_check,
                          "its heap has {} bytes of data, but the frame has room for {}; check "
                          "frame.shape, frame.dtype, layout.position and layout.item",
                          latest_.data_bytes, heap_bytes_);
  }

  /// Takes packets with the first one's outline and lengths that hold nothing but data.
  void coalesce(Coalescer& coalescer, ParsedHeader& parsed) override {
    if (!latest_.is_all_data || latest_.usual_bytes != usual_bytes_) return;
    FieldValues& values = parsed.values;
    const Bytes first = coalescer.first().head;
    const std::uint64_t length = outline_.standard(first, kHeapLength);
    const auto size = static_cast<std::uint64_t>(parsed.payload_size);
    const std::uint64_t data_start = outline_.standard(first, kHeapOffset) - values[kOffset];
    Heaps& heaps = heaps_of(coalescer.first().flow);
    while (const Datagram* next = coalescer.next()) {
      const Bytes head = next->head;
      if (!outline_.fits(head) || outline_.standard(head, kHeapLength) != length ||
          outline_.standard(head, kPayloadLength) != size) {
        return;
      }
      const std::uint64_t counter = outline_.standard(head, kCounter);
      const std::uint64_t offset = outline_.standard(head, kHeapOffset) - data_start;
      const bool new_heap = counter != values[kHeap];
      const bool placeable = new_heap
                                 ? offset == 0 && begins_like_heap(head, heaps, values)
                                 : offset == values[kOffset] + size && repeats_items(head, values);
      values[kHeap] = counter;
      values[kOffset] = offset;
      if (!placeable || offset + size > latest_.data_bytes || !coalescer.take()) return;
      if (new_heap) heaps.recall(counter, values[kLength], latest_.listed, usual_bytes_, items_);
    }
  }

  [[nodiscard]] std::uint32_t choose_payload(std::uint32_t wanted) const override {
    if (heap_bytes_ == frame_bytes_) return wanted != 0 ? wanted : kDefaultPayload;
    if (wanted != 0 && heap_bytes_ % wanted != 0 && wanted % heap_bytes_ != 0)
      reject("a payload must divide a heap ({} bytes), or be a multiple of that", heap_bytes_);
    return wanted != 0 ? wanted : even_share(heap_bytes_, kDefaultPayload);
  }
  [[nodiscard]] std::uint32_t header_bytes(std::uint32_t /*payload*/) const override {
    return static_cast<std::uint32_t>(kItemBytes * (6 + wanted_.size()));
  }
  void write(const Outgoing& packet) const override {
    std::byte* next = packet.header.data();
    const auto put = [&](std::uint64_t id, std::uint64_t value) {
      store_item(next, id, value);
      next += kItemBytes;
    };
    put(kMagic, kFlavour << 32U | (5 + wanted_.size()));
    put(kImmediate | kCounter, packet.values[kHeap]);
    put(kImmediate | kHeapLength, std::max<std::uint64_t>(heap_bytes_, packet.size));
    put(kImmediate | kHeapOffset, packet.values[kOffset]);
    put(kImmediate | kPayloadLength, packet.size);
    for (const Wanted& wanted : wanted_) put(kImmediate | wanted.id, packet.values[wanted.field]);
    put(item_.value_or(kDefaultDataItem), 0);
  }
  void write_counters(std::span<std::byte> header, const Place& packet) const override {
    if (counts_heaps_) return;
    const auto heap_bytes = static_cast<std::uint32_t>(heap_bytes_);
    store_item(&header[kItemBytes], kImmediate | kCounter,
               packet.frame * divide_up(frame_bytes_, heap_bytes) + packet.position / heap_bytes);
  }
  /// Each descriptor has a heap of its own. Their counters fall from the highest one, so that they
  /// take no frame's id.
  [[nodiscard]] std::vector<std::vector<std::byte>> describe(std::uint32_t payload,
                                                             std::uint64_t round) const override {
    if (!frame_) return {};
    std::vector<std::vector<std::byte>> heaps;
    const auto add = [&](const std::vector<std::byte>& descriptor) {
      heaps.push_back(descriptor_heap(~(round * (wanted_.size() + 1) + heaps.size()), descriptor));
    };
    const bool name_is_taken = std::ranges::count(wanted_, "data", &Wanted::name) > 0;
    add(describe_array(item_.value_or(kDefaultDataItem), name_is_taken ? "frame data" : "data",
                       frame_->part(std::max<std::uint64_t>(heap_bytes_, payload))));
    for (const Wanted& wanted : wanted_) {
      if (wanted.id > kControl) add(describe_immediate(wanted.id, wanted.name));
    }
    return heaps;
  }

 private:
  struct Wanted {
    std::size_t field;
    std::uint64_t id;
    std::string name;
  };
  /// What `read` found in the latest packet.
  struct Latest {
    std::uint64_t data_bytes = 0;  ///< The size of its heap's data item.
    bool is_all_data = false;      ///< Whether its whole payload belongs to the data item.
    std::uint64_t usual_bytes = 0;
    std::optional<Extent> listed;
  };
  using Basis = Heaps::Basis;

  Heaps& heaps_of(const Flow& flow) {
    return flows_.of(flow, [&] {
      if (flows_.has_overflowed() && !std::exchange(warned_of_flows_, true)) {
        log::warn(
            "SPEAD packets have come in more than {} flows (senders and destinations), so the "
            "heaps of the longest idle flow are forgotten. If that many send at once, spread them "
            "over more ports",
            kMaxFlows);
      }
      return Heaps(wanted_.size());
    });
  }

  /// A heap may cover several values of a field that steps by as many, such as a first channel. If
  /// a heap starts between two such steps, the heaps overlap, and those that seemed to fit are
  /// wrong too. Its frame is then refused, and later frames wait to see whether they will be.
  ParseResult check_step(ParsedHeader& parsed) {
    const std::uint64_t room = position_.room_of(kOffset, frame_bytes_, latest_.data_bytes);
    const std::uint64_t start =
        static_cast<std::uint64_t>(position_.evaluate(parsed.values) - parsed.values[kOffset]) %
        room;
    const std::uint64_t end = start + latest_.data_bytes;
    if (end == room || (end < room && start % latest_.data_bytes == 0)) {
      usual_bytes_ = latest_.data_bytes;
      return ParseResult::fragment;
    }
    *heaps_overlap_ = true;
    parsed.valid_bytes = 0;
    return parsed.because(
        ParseResult::failed_check,
        "its heap has {} bytes of data, but the frame has room for {} before the "
        "next heap; check frame.shape, frame.dtype, layout.position and layout.item",
        latest_.data_bytes, heap_bytes_);
  }

  [[nodiscard]] bool repeats_items(Bytes head, const FieldValues& values) const {
    for (std::size_t i = 0; i < wanted_.size(); ++i) {
      const std::uint64_t item = outline_.wanted(head, i);
      if (item != kAbsent && item != values[wanted_[i].field]) return false;
    }
    return true;
  }

  /// Whether a header with the latest outline says all that is needed of a heap that is not yet
  /// known. This reads its items.
  bool begins_like_heap(Bytes head, const Heaps& heaps, FieldValues& values) {
    if (!outline_.lists_items() || latest_.data_bytes > heap_bytes_ ||
        heaps.knows(outline_.standard(head, kCounter))) {
      return false;
    }
    for (std::size_t i = 0; i < wanted_.size(); ++i) {
      values[wanted_[i].field] = items_[i] = outline_.wanted(head, i);
      if (items_[i] == kAbsent) return false;
    }
    return true;
  }

  ParseResult require_items(ParsedHeader& parsed) const {
    for (std::size_t i = 0; i < wanted_.size(); ++i) {
      const auto& [field, id, name] = wanted_[i];
      if (items_[i] == kAbsent && needed_[field]) {
        return parsed.because(ParseResult::failed_check,
                              "neither it nor an earlier packet of its heap has the item {:#x}",
                              id);
      }
      parsed.values[field] = items_[i] == kAbsent ? 0 : items_[i];
    }
    return ParseResult::fragment;
  }

  std::optional<std::uint64_t> item_;
  std::optional<ArrayType> frame_;
  Expression position_;
  std::uint64_t heap_bytes_;  // The bytes of the frame that one heap fills, if fields step by 1.
  std::uint32_t frame_bytes_;
  bool counts_heaps_;
  bool whole_frames_;
  FieldSet needed_;
  std::vector<Wanted> wanted_;
  std::uint64_t usual_bytes_;         // The size of the data in a heap that does not state it.
  std::vector<std::uint64_t> items_;  // The packet's value for each of `wanted_`.
  Outline outline_;
  FlowTable<Heaps> flows_;
  bool warned_of_flows_ = false;
  // The readers of all threads share this, since the heaps that show it may come on another port.
  std::shared_ptr<std::atomic<bool>> heaps_overlap_ = std::make_shared<std::atomic<bool>>(false);
  Latest latest_;
  std::optional<DescriptorCheck> descriptor_check_;
};

}  // namespace
}  // namespace spead

LayoutSpec spead_layout(std::uint32_t frame_bytes, std::optional<std::uint64_t> item,
                        const std::optional<spead::ArrayType>& frame) {
  LayoutSpec spec;
  spec.add(Field::coded("heap", 48));
  spec.add(Field::coded("heap_length", 48));
  spec.add(Field::coded("offset", 48));
  spec.id = Expression::parse("heap", spec.fields);
  spec.position = Expression::parse("offset", spec.fields);
  spec.code = {[=](const LayoutSpec& final_spec) {
                 return std::make_unique<spead::Reader>(final_spec, frame_bytes, item, frame);
               },
               4 * spead::kItemBytes, 32 * spead::kItemBytes};
  spec.code.needs_order = true;
  spec.code.has_spead_items = true;
  return spec;
}

}  // namespace headrace
