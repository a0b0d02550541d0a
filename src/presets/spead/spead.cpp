#include <algorithm>
#include <map>

#include "core/fail.hpp"
#include "core/units.hpp"
#include "presets/spead/spead.hpp"
#include "presets/spead/spead_header.hpp"

namespace headrace {
namespace spead {
namespace {

enum FieldIndex : std::uint8_t { kHeap = LayoutSpec::kBuiltIn, kLength, kOffset };

constexpr std::uint64_t kDefaultDataItem = 0x4300;
constexpr std::size_t kHeapsRemembered = 4093;  // It is a prime, since heap counters go in steps.
constexpr std::size_t kLengthsRemembered = 256;
constexpr std::size_t kMaxItems = 256;

/// Reads SPEAD packets, and finds the bytes in each that belong to its heap's data item.
///
/// Often only the first packet of a heap lists the items, so the reader remembers for recent heaps
/// where the data lies and what the immediate items were. All packets of a heap must therefore
/// reach the same reader. If a packet arrives before its heap's list, the reader assumes the
/// arrangement of earlier heaps with the same length, and rejects the packet if those differed.
/// Without such heaps it guesses, but then rejects the packet with the first byte of data, so that
/// no frame is complete on a guess alone. If the list then contradicts what was assumed, the rest
/// of the heap is rejected too.
class Reader final : public Format {
 public:
  Reader(const LayoutSpec& spec, std::uint32_t frame_bytes, std::optional<std::uint64_t> item)
      : item_(item),
        position_(spec.position),
        heap_bytes_(spec.position.room_of(kOffset, frame_bytes)),
        frame_bytes_(frame_bytes),
        counts_heaps_(spec.id.fields()[kHeap]),
        whole_frames_(spec.position.fields().count() == 1),
        needed_(spec.id.fields() | spec.position.fields()),
        without_length_{0, heap_bytes_} {
    for (const LayoutSpec::Accept& rule : spec.accept) needed_.set(rule.field);
    for (std::size_t field = 0; field < spec.fields.size(); ++field) {
      if (const std::uint64_t id = spec.fields[field].spead_item; id != 0)
        wanted_.push_back({field, id});
    }
    remembered_values_.resize(kHeapsRemembered * wanted_.size());
  }

  [[nodiscard]] std::unique_ptr<Format> clone_for_thread() const override {
    return std::make_unique<Reader>(*this);
  }

  ParseResult read(const Datagram& datagram, ParsedHeader& parsed) override {
    const auto header = Header::of(datagram.head);
    if (!header || header->count() > kMaxItems) {
      return parsed.because(ParseResult::failed_check,
                            "it has no SPEAD header of up to {} items; is layout.preset right?",
                            kMaxItems);
    }
    FieldValues& values = parsed.values;
    std::array<std::uint64_t, kControl + 1> standard{};
    standard.fill(kAbsent);
    for (const Wanted& wanted : wanted_) values[wanted.field] = kAbsent;
    bool lists_items = false;
    for (std::size_t i = 0; i < header->count(); ++i) {
      const Item item = (*header)[i];
      lists_items |= !item.immediate && item.id != 0;
      if (!item.immediate) continue;
      if (item.id <= kControl) standard[item.id] = item.value;
      for (const Wanted& wanted : wanted_) {
        if (wanted.id == item.id) values[wanted.field] = item.value;
      }
    }
    const std::uint64_t offset = standard[kHeapOffset];
    const std::uint64_t size = standard[kPayloadLength];
    if (standard[kCounter] == kAbsent || offset == kAbsent || size == kAbsent) {
      return parsed.because(ParseResult::failed_check,
                            "it lacks its heap's counter, its offset or its length");
    }
    values[kHeap] = standard[kCounter];
    values[kLength] = standard[kHeapLength] == kAbsent ? 0 : standard[kHeapLength];
    parsed.payload_at = header->bytes();
    parsed.payload_size = size;
    if (header->bytes() + size > datagram.size) return ParseResult::too_short;

    const bool all_known = lists_items || (offset == 0 && standard[kControl] != kAbsent);
    const Heap& heap = recall(*header, all_known, values);
    Extent data = heap.data;
    const bool open_ended = data.size > kAbsent / 2;
    if (open_ended) data.size = heap_bytes_;
    if (data.size == 0) {
      return parsed.because(
          counts_heaps_ && wanted_.empty() ? ParseResult::no_frame : ParseResult::filtered,
          "its heap has no data item");
    }
    if (open_ended && offset + size > data.start + heap_bytes_) {
      return parsed.because(ParseResult::failed_check,
                            "its heap has more data than the {} bytes that the frame has room "
                            "for; check frame.shape and layout.item",
                            heap_bytes_);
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
    data_bytes_ = data.size;
    return require_items(parsed);
  }

  ParseResult follow(ParsedHeader& parsed) override {
    parsed.provisional = heaps_overlap_;
    if (data_bytes_ == heap_bytes_ || (!whole_frames_ && data_bytes_ < heap_bytes_))
      return ParseResult::fragment;
    if (!whole_frames_ && data_bytes_ % heap_bytes_ == 0 && data_bytes_ <= frame_bytes_)
      return check_step(parsed);
    return parsed.because(ParseResult::failed_check,
                          "its heap has {} bytes of data, but the frame has room for {}; check "
                          "frame.shape, frame.dtype, layout.position and layout.item",
                          data_bytes_, heap_bytes_);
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
    constexpr std::uint64_t kImmediate = 0x8000;
    constexpr std::uint64_t kFlavour = 0x0206;
    std::byte* next = packet.header.data();
    const auto put = [&](std::uint64_t id, std::uint64_t value) {
      store_big(next, id << 48U | (value << 16U >> 16U));
      next += kItemBytes;
    };
    const std::uint64_t heaps = divide_up<std::uint64_t>(frame_bytes_, heap_bytes_);
    put(kMagic, kFlavour << 32U | (5 + wanted_.size()));
    put(kImmediate | kCounter, counts_heaps_
                                   ? packet.values[kHeap]
                                   : packet.frame * heaps + packet.position / heap_bytes_);
    put(kImmediate | kHeapLength, std::max<std::uint64_t>(heap_bytes_, packet.size));
    put(kImmediate | kHeapOffset, packet.values[kOffset]);
    put(kImmediate | kPayloadLength, packet.size);
    for (const Wanted& wanted : wanted_) put(kImmediate | wanted.id, packet.values[wanted.field]);
    put(item_.value_or(kDefaultDataItem), 0);
  }

 private:
  struct Wanted {
    std::size_t field;
    std::uint64_t id;
  };
  /// How the reader knows where a heap's data lies. From `unknown` on, packets are rejected.
  enum class Basis : std::uint8_t { listed, alike, guessed, unknown, guessed_wrong };
  struct Heap {
    std::uint64_t counter = kAbsent;
    std::uint64_t length = 0;
    Extent data;
    Basis basis = Basis::listed;
  };

  /// A heap may cover several values of a field that steps by as many, such as a first channel. If
  /// a heap starts between two such steps, the heaps overlap, and those that seemed to fit are
  /// wrong too. Its frame is then refused, and later frames wait to see whether they will be.
  ParseResult check_step(ParsedHeader& parsed) {
    const std::uint64_t room = position_.room_of(kOffset, frame_bytes_, data_bytes_);
    const std::uint64_t start =
        static_cast<std::uint64_t>(position_.evaluate(parsed.values) - parsed.values[kOffset]) %
        room;
    const std::uint64_t end = start + data_bytes_;
    if (end == room || (end < room && start % data_bytes_ == 0)) return ParseResult::fragment;
    heaps_overlap_ = true;
    parsed.valid_bytes = 0;
    return parsed.because(
        ParseResult::failed_check,
        "its heap has {} bytes of data, but the frame has room for {} before the "
        "next heap; check frame.shape, frame.dtype, layout.position and layout.item",
        data_bytes_, heap_bytes_);
  }

  /// Records where the data lies according to a packet's list of items.
  void learn(const Header& header, std::uint64_t length, bool guessed, Heap& heap) {
    const Extent before = heap.data;
    heap.data = header.data(item_, length != 0 ? length : kAbsent, heap_bytes_);
    heap.basis = guessed && heap.data.size > 0 && before.start != heap.data.start
                     ? Basis::guessed_wrong
                     : Basis::listed;
    if (length == 0 && heap.data.size > 0) without_length_ = heap.data;
    if (length == 0) return;
    if (heap.data.size > 0) data_is_last_ = heap.data.start + heap.data.size == length;
    if (by_length_.size() == kLengthsRemembered) by_length_.clear();
    const auto [known, fresh] = by_length_.try_emplace(length, heap.data);
    if (known->second != heap.data) known->second.reset();
  }

  /// Estimates where the data lies, for a packet that arrived before its heap's list of items.
  void guess(std::uint64_t length, Heap& heap) const {
    const auto alike = by_length_.find(length);
    heap.basis = Basis::guessed;
    if (length == 0) {
      heap.data = without_length_;
    } else if (alike != by_length_.end()) {
      heap.data = alike->second.value_or(Extent{0, heap_bytes_});
      heap.basis = alike->second ? Basis::alike : Basis::unknown;
    } else {
      // The data is taken to end the heap, since descriptors come first, and only some heaps have
      // them.
      const std::uint64_t size = std::min(length, heap_bytes_);
      heap.data = {length - size, size};
      if (!data_is_last_) heap.basis = Basis::unknown;
    }
  }

  /// Fills in the items that the packet lacks, and returns its heap.
  const Heap& recall(const Header& header, bool lists_items, FieldValues& values) {
    const std::uint64_t length = values[kLength];
    const std::size_t index = values[kHeap] % kHeapsRemembered;
    Heap& heap = heaps_[index];
    const bool known = heap.counter == values[kHeap] && heap.length == length;
    if (lists_items) {
      learn(header, length, known && (heap.basis == Basis::guessed || heap.basis == Basis::alike),
            heap);
    } else if (!known) {
      guess(length, heap);
    }
    heap.counter = values[kHeap];
    heap.length = length;
    for (std::size_t i = 0; i < wanted_.size(); ++i) {
      std::uint64_t& remembered = remembered_values_[index * wanted_.size() + i];
      std::uint64_t& value = values[wanted_[i].field];
      if (value == kAbsent && known) value = remembered;
      remembered = value;
    }
    return heap;
  }

  ParseResult require_items(ParsedHeader& parsed) const {
    for (const Wanted& wanted : wanted_) {
      if (parsed.values[wanted.field] != kAbsent) continue;
      if (needed_[wanted.field]) {
        return parsed.because(ParseResult::failed_check,
                              "neither it nor an earlier packet of its heap has the item {:#x}",
                              wanted.id);
      }
      parsed.values[wanted.field] = 0;
    }
    return ParseResult::fragment;
  }

  std::optional<std::uint64_t> item_;
  Expression position_;
  std::uint64_t heap_bytes_;  // The bytes of the frame that one heap fills, if fields step by 1.
  bool heaps_overlap_ = false;
  std::uint32_t frame_bytes_;
  bool counts_heaps_;
  bool whole_frames_;
  FieldSet needed_;
  std::vector<Wanted> wanted_;
  std::vector<Heap> heaps_{kHeapsRemembered};
  std::vector<std::uint64_t> remembered_values_;
  Extent without_length_;
  // The data's extent for each heap length. It is unset if heaps of that length have differed.
  std::map<std::uint64_t, std::optional<Extent>> by_length_;
  bool data_is_last_ = true;
  std::uint64_t data_bytes_ = 0;
};

}  // namespace
}  // namespace spead

LayoutSpec spead_layout(std::uint32_t frame_bytes, std::optional<std::uint64_t> item) {
  LayoutSpec spec;
  spec.add(Field::coded("heap", 48));
  spec.add(Field::coded("heap_length", 48));
  spec.add(Field::coded("offset", 48));
  spec.id = Expression::parse("heap", spec.fields);
  spec.position = Expression::parse("offset", spec.fields);
  spec.code = {[=](const LayoutSpec& final_spec) {
                 return std::make_unique<spead::Reader>(final_spec, frame_bytes, item);
               },
               4 * spead::kItemBytes, 32 * spead::kItemBytes};
  spec.code.needs_order = true;
  spec.code.has_spead_items = true;
  return spec;
}

}  // namespace headrace
