#include "stream2/message.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "codec/lz4_chunk.hpp"
#include "core/fail.hpp"
#include "core/json_text.hpp"
#include "core/stream_event.hpp"
#include "stream2/cbor_item.hpp"
#include "stream2/format.hpp"
#include "transport/wire/meta.hpp"

namespace headrace::stream2 {
namespace {

using ItemKind = CborItem::Kind;

constexpr std::size_t kLongestName = 256;

const CborItem& field_of(const CborItem& map, std::string_view key) {
  const CborItem* value = map.find(key);
  if (value == nullptr) fail("it has no `{}`", key);
  return value->untagged();
}

std::uint64_t whole_number(const CborItem& item, std::string_view what,
                           std::uint64_t most = UINT64_MAX) {
  if (item.kind != ItemKind::whole) fail("its `{}` is not a whole number", what);
  if (item.number > most) fail("its `{}` is {}, and may be {} at most", what, item.number, most);
  return item.number;
}

std::string name_text(const CborItem& item, std::string_view what) {
  if (item.kind != ItemKind::text || item.bytes.size() > kLongestName)
    fail("its `{}` is not text of up to {} bytes", what, kLongestName);
  return std::string(item.text());
}

SeriesName series_of(const CborItem& message) {
  const CborItem* unique = message.find("series_unique_id");
  return {whole_number(field_of(message, "series_id"), "series_id"),
          unique != nullptr ? name_text(unique->untagged(), "series_unique_id") : ""};
}

std::vector<std::uint64_t> image_shape(std::uint64_t rows, std::uint64_t columns, DType dtype) {
  if (rows == 0 || columns == 0 || rows > kLargestFrame / size_of(dtype) / columns) {
    fail("it has images of {} by {} pixels, and a frame may have from 1 pixel to {}", rows, columns,
         format_size(kLargestFrame));
  }
  return {rows, columns};
}

/// No more than the item's size as JSON. It spares converting what would be too large anyway.
std::size_t least_json_bytes(const CborItem& item) {
  std::size_t bytes = item.bytes.size();
  for (const CborItem& inner : item.items) bytes += least_json_bytes(inner);
  return bytes;
}

/// Returns nothing if the JSON would be longer than `most`.
std::optional<std::string> json_within(const CborItem& item, std::size_t most) {
  if (least_json_bytes(item) > most) return std::nullopt;
  std::string text = json_text(item.json());
  return text.size() <= most ? std::optional(std::move(text)) : std::nullopt;
}

void read_metadata(const CborItem& message, Start& start) {
  constexpr std::array<std::string_view, 4> kNotKept{"type", "flatfield", "pixel_mask",
                                                     "countrate_correction_lookup_table"};
  constexpr std::size_t kMostNamed = 8;
  std::string entries;
  for (std::size_t i = 0; i < message.items.size(); i += 2) {
    const CborItem& key = message.items[i];
    if (key.kind != ItemKind::text || std::ranges::count(kNotKept, key.text()) > 0) continue;
    const std::string name = json_text(nlohmann::json(name_text(key, "key")));
    const std::size_t used = entries.size() + name.size() + std::string_view("{,:}").size();
    const std::size_t most = AcquisitionInfo::kMostMetadataBytes;
    if (const auto value = json_within(message.items[i + 1], most - std::min(most, used))) {
      entries += fmt::format("{}{}:{}", entries.empty() ? "" : ",", name, *value);
    } else if (start.left_out.size() < kMostNamed) {
      start.left_out.emplace_back(key.text());
    }
  }
  start.metadata = "{" + entries + "}";
}

Start read_start(const CborItem& message) {
  Start start{.series = series_of(message)};
  if (const CborItem* images = message.find("number_of_images"))
    start.images = whole_number(images->untagged(), "number_of_images", kMostImages);
  if (const CborItem* dtype = message.find("image_dtype")) {
    const std::string name = name_text(dtype->untagged(), "image_dtype");
    start.dtype = dtype_named(name);
    if (!start.dtype) fail("its `image_dtype` is {:?}, which is no type of a pixel", name);
  }
  start.shape = image_shape(whole_number(field_of(message, "image_size_y"), "image_size_y"),
                            whole_number(field_of(message, "image_size_x"), "image_size_x"),
                            start.dtype.value_or(DType::uint8));
  if (const CborItem* channels = message.find("channels")) {
    if (channels->kind != ItemKind::array || channels->items.size() > kMostChannels)
      fail("its `channels` is not a list of up to {} names", kMostChannels);
    for (const CborItem& name : channels->items)
      start.channels.push_back(name_text(name, "channels"));
  }
  read_metadata(message, start);
  return start;
}

void read_pixels(const CborItem& pixels, Channel& channel) {
  const std::size_t plain_bytes = channel.type.size_bytes();
  if (pixels.kind == ItemKind::bytes) {
    channel.data = pixels.bytes;
    if (channel.data.size() != plain_bytes)
      fail("it has {} bytes of pixels, but its shape needs {}", channel.data.size(), plain_bytes);
    return;
  }
  const CborItem& parts = pixels.untagged();
  if (!pixels.has_tag(kCompressionTag) || !parts.is_array_of(3) ||
      parts.items[2].kind != ItemKind::bytes) {
    fail("its pixels are neither a byte string nor a compressed one");
  }
  channel.data = parts.items[2].bytes;
  const std::string codec = name_text(parts.items[0], "compression");
  if (codec == "bslz4") {
    channel.codec = Channel::Codec::bslz4;
    channel.element_bytes = whole_number(parts.items[1], "element size", 16);
    if (channel.element_bytes == 0) fail("its bslz4 elements have no size");
    lz4::check_bslz4_chunk(channel.data, channel.element_bytes, plain_bytes);
  } else if (codec == "lz4") {
    channel.codec = Channel::Codec::lz4;
    lz4::check_chunk(channel.data, plain_bytes);
  } else {
    fail("its compression is {:?}, not bslz4 or lz4", codec);
  }
}

Channel read_channel(const CborItem& name, const CborItem& array) {
  const CborItem& parts = array.untagged();
  if (!array.has_tag(kRowMajorArrayTag) || !parts.is_array_of(2) ||
      !parts.items[0].is_array_of(2) || parts.items[1].kind != ItemKind::tag) {
    fail("its `data` holds something other than a typed, row-major array with two axes");
  }
  const CborItem& typed = parts.items[1];
  const std::optional<DType> dtype = dtype_of_array_tag(typed.number);
  if (!dtype) fail("its pixels have the tag {}, which is no little-endian number", typed.number);
  const std::vector<CborItem>& lengths = parts.items[0].items;
  Channel channel{.name = name_text(name, "channel"),
                  .type = {*dtype, image_shape(whole_number(lengths[0], "shape"),
                                               whole_number(lengths[1], "shape"), *dtype)}};
  read_pixels(typed.items.front(), channel);
  return channel;
}

/// Reads a rational number of seconds, and returns nanoseconds.
std::uint64_t exposure_time(const CborItem& message, std::string_view key) {
  const CborItem* ratio = message.find(key);
  if (ratio == nullptr) return kUnknownTime;
  if (!ratio->is_array_of(2) || whole_number(ratio->items[1], key) == 0)
    fail("its `{}` is not a ratio of two whole numbers", key);
  const Wide base = ratio->items[1].number;
  const Wide time =
      (Wide{whole_number(ratio->items[0], key)} * kNanosecondsInASecond + base / 2) / base;
  return time <= INT64_MAX ? static_cast<std::uint64_t>(time) : kUnknownTime;
}

std::vector<std::uint64_t> read_fields(const CborItem& message, const SeriesName& series) {
  std::vector<std::uint64_t> fields(kFieldNames.size(), kUnknownTime);
  fields[kSeriesId] = series.id;
  for (const Field field : {kStartTime, kStopTime, kRealTime})
    fields[field] = exposure_time(message, kFieldNames.at(field));
  const CborItem* text = message.find("series_date");
  const std::optional<Time> date = parse_date(text != nullptr ? text->untagged().text() : "");
  if (date && fields[kStartTime] != kUnknownTime) {
    const std::uint64_t time =
        static_cast<std::uint64_t>(date->time_since_epoch().count()) + fields[kStartTime];
    fields[kSeconds] = time / kNanosecondsInASecond;
    fields[kPicoseconds] = time % kNanosecondsInASecond * 1000;
  }
  return fields;
}

Image read_image(const CborItem& message) {
  Image image{.series = series_of(message),
              .id = whole_number(field_of(message, "image_id"), "image_id", kMostImages - 1)};
  image.fields = read_fields(message, image.series);
  const CborItem& data = field_of(message, "data");
  if (data.kind != ItemKind::map || data.items.empty() || data.items.size() > 2 * kMostChannels)
    fail("its `data` is not a map of 1 to {} channels", kMostChannels);
  for (std::size_t i = 0; i < data.items.size(); i += 2)
    image.channels.push_back(read_channel(data.items[i], data.items[i + 1]));
  if (const CborItem* user = message.find("user_data"); user && user->kind != ItemKind::null) {
    constexpr std::string_view kKey = R"({"user_data":)";
    const auto text = json_within(*user, kLongestMeta - kKey.size() - 1);
    if (text) image.meta = fmt::format("{}{}}}", kKey, *text);
    image.lacks_user_data = !text;
  }
  return image;
}

}  // namespace

Message parse_message(Bytes encoded) {
  if (encoded.empty()) fail("it is empty");
  if (encoded.size() > 1 && encoded[0] == std::byte{'{'} && encoded[1] == std::byte{'"'})
    fail("it is JSON, as in DECTRIS's legacy stream; set the detector's stream `format` to cbor");
  const CborItem all = CborItem::read(encoded);
  const CborItem& message = all.untagged();
  if (message.kind != ItemKind::map) fail("it is not a CBOR map");
  std::string type = name_text(field_of(message, "type"), "type");
  if (type == "image") return read_image(message);
  if (type == "start") return read_start(message);
  if (type == "end") return End{series_of(message)};
  return Other{std::move(type)};
}

}  // namespace headrace::stream2
