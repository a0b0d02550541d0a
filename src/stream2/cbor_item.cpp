#include "stream2/cbor_item.hpp"

#include <cbor.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <optional>

#include "core/fail.hpp"

namespace headrace::stream2 {
namespace {

/// What libcbor's streaming decoder finds in one step: an item without its content.
struct CborHead {
  enum class Form : std::uint8_t { definite, indefinite, stop };

  CborItem item;
  Form form = Form::definite;
};

// `cbor_load` is not used, since it allocates by the lengths that a message declares, and copies
// every image.
const cbor_callbacks& head_callbacks() {
  using Kind = CborItem::Kind;
  static const cbor_callbacks callbacks = [] {
    static constexpr auto set = [](void* head, Kind kind) -> CborItem& {
      CborItem& item = static_cast<CborHead*>(head)->item;
      item.kind = kind;
      return item;
    };
    static constexpr auto open = [](void* head, Kind kind) {
      set(head, kind);
      static_cast<CborHead*>(head)->form = CborHead::Form::indefinite;
    };
    const auto whole = [](void* head, auto value) { set(head, Kind::whole).number = value; };
    const auto negative = [](void* head, auto value) { set(head, Kind::negative).number = value; };
    const auto real = [](void* head, auto value) { set(head, Kind::real).real = value; };

    cbor_callbacks all = cbor_empty_callbacks;
    all.uint8 = whole;
    all.uint16 = whole;
    all.uint32 = whole;
    all.uint64 = whole;
    all.negint8 = negative;
    all.negint16 = negative;
    all.negint32 = negative;
    all.negint64 = negative;
    all.float2 = all.float4 = real;
    all.float8 = real;
    all.boolean = [](void* head, bool value) { set(head, Kind::boolean).number = value ? 1 : 0; };
    all.tag = [](void* head, auto tag) { set(head, Kind::tag).number = tag; };
    all.array_start = [](void* head, auto count) { set(head, Kind::array).number = count; };
    all.map_start = [](void* head, auto count) { set(head, Kind::map).number = count; };
    all.byte_string = [](void* head, cbor_data data, auto size) {
      set(head, Kind::bytes).bytes = {reinterpret_cast<const std::byte*>(data), size};
    };
    all.string = [](void* head, cbor_data data, auto size) {
      set(head, Kind::text).bytes = {reinterpret_cast<const std::byte*>(data), size};
    };
    all.indef_array_start = [](void* head) { open(head, Kind::array); };
    all.indef_map_start = [](void* head) { open(head, Kind::map); };
    all.byte_string_start = all.string_start = [](void* head) { open(head, Kind::bytes); };
    all.indef_break = [](void* head) { static_cast<CborHead*>(head)->form = CborHead::Form::stop; };
    return all;
  }();
  return callbacks;
}

class CborReader {
 public:
  explicit CborReader(Bytes encoded) : encoded_(encoded) {}

  CborItem read_all() {
    CborItem item = next_item(0);
    if (at_ != encoded_.size()) fail("its CBOR ends at byte {} of {}", at_, encoded_.size());
    return item;
  }

 private:
  CborHead next_head() {
    CborHead head;
    const Bytes rest = encoded_.subspan(at_);
    const cbor_decoder_result result = cbor_stream_decode(reinterpret_cast<cbor_data>(rest.data()),
                                                          rest.size(), &head_callbacks(), &head);
    if (result.status == CBOR_DECODER_ERROR) fail("it is not valid CBOR at byte {}", at_);
    if (result.status != CBOR_DECODER_FINISHED || head.item.bytes.size() >= rest.size())
      fail("its CBOR is cut short: the item at byte {} of {} does not fit", at_, encoded_.size());
    if (++heads_ > CborItem::kMostItems) fail("it has more than {} items", CborItem::kMostItems);
    at_ += result.read;
    return head;
  }

  CborItem next_item(int depth) {
    std::optional<CborItem> item = next_item_or_stop(depth);
    if (!item) fail("it is not valid CBOR at byte {}", at_ - 1);
    return std::move(*item);
  }

  std::optional<CborItem> next_item_or_stop(int depth) {
    using Kind = CborItem::Kind;
    if (depth > CborItem::kDeepest) fail("it is nested more than {} deep", CborItem::kDeepest);
    auto [item, form] = next_head();
    if (form == CborHead::Form::stop) return std::nullopt;
    const bool indefinite = form == CborHead::Form::indefinite;
    if (indefinite && item.kind == Kind::bytes) fail("it has a string of indefinite length");
    if (item.kind == Kind::tag) item.items.push_back(next_item(depth + 1));
    if (item.kind != Kind::array && item.kind != Kind::map) return std::move(item);
    for (std::uint64_t i = 0; indefinite || i < item.number; ++i) {
      std::optional<CborItem> first =
          indefinite ? next_item_or_stop(depth + 1) : next_item(depth + 1);
      if (!first) break;
      item.items.push_back(std::move(*first));
      if (item.kind == Kind::map) item.items.push_back(next_item(depth + 1));
    }
    return std::move(item);
  }

  Bytes encoded_;
  std::size_t at_ = 0;
  std::size_t heads_ = 0;
};

}  // namespace

CborItem CborItem::read(Bytes encoded) { return CborReader(encoded).read_all(); }

const CborItem* CborItem::find(std::string_view key) const {
  for (std::size_t i = 0; kind == Kind::map && i < items.size(); i += 2) {
    if (items[i].kind == Kind::text && items[i].text() == key) return &items[i + 1];
  }
  return nullptr;
}

nlohmann::json CborItem::json() const {
  nlohmann::json all = kind == Kind::map ? nlohmann::json::object() : nlohmann::json::array();
  switch (kind) {
    case Kind::whole:
      return number;
    case Kind::negative:
      if (number > INT64_MAX) return -1 - static_cast<double>(number);
      return -1 - static_cast<std::int64_t>(number);
    case Kind::real:
      return real;
    case Kind::boolean:
      return number != 0;
    case Kind::null:
      return nullptr;
    case Kind::bytes:
      return fmt::format(
          "{:02x}",
          fmt::join(std::span(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()),
                    ""));
    case Kind::text:
      return text();
    case Kind::tag:
      return untagged().json();
    case Kind::array:
      for (const CborItem& item : items) all.push_back(item.json());
      break;
    case Kind::map:
      for (std::size_t i = 0; i < items.size(); i += 2) {
        const CborItem& key = items[i];
        if (key.kind == Kind::text) all.emplace(std::string(key.text()), items[i + 1].json());
        if (key.kind <= Kind::negative) all.emplace(key.json().dump(), items[i + 1].json());
      }
      break;
  }
  return all;
}

}  // namespace headrace::stream2
