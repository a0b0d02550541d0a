#include "record/sigmf/sample_layout.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <numeric>
#include <type_traits>

#include "compute/element.hpp"
#include "core/compressed_frame.hpp"
#include "core/fail.hpp"
#include "record/kept_by_stage.hpp"
#include "record/recorded_stream.hpp"
#include "record/sigmf/stated_signal.hpp"

namespace headrace::sigmf {
namespace {

constexpr std::array kComponents{DType::uint8,  DType::int8,  DType::uint16,  DType::int16,
                                 DType::uint32, DType::int32, DType::float32, DType::float64};

std::uint64_t product_of(std::span<const std::uint64_t> lengths) {
  return std::accumulate(lengths.begin(), lengths.end(), std::uint64_t{1}, std::multiplies<>());
}

/// The shape of one of `rows` equal parts of a frame, if the frame divides like that.
std::optional<std::vector<std::uint64_t>> shape_of_row(std::vector<std::uint64_t> shape,
                                                       std::uint64_t rows) {
  while (rows > 1 && !shape.empty() && rows % shape.front() == 0) {
    rows /= shape.front();
    shape.erase(shape.begin());
  }
  // A leading axis of length 1, such as that of a single thread, is not time.
  if (shape.size() > 1 && shape.front() == 1 && product_of(shape) > 2) shape.erase(shape.begin());
  if (shape.empty()) shape.push_back(1);
  if (shape.front() % rows != 0) return std::nullopt;
  shape.front() /= rows;
  return shape;
}

Datatype datatype_of(const StreamInfo& stream) {
  if (stream.sparse)
    reject("SigMF cannot hold sparse frames; remove the `sparsify` stage, or save to .h5");
  if (stream.varies && !is_compressed(stream))
    reject("SigMF cannot hold frames that vary in shape; publish frames of one shape");
  const Datatype type{component_of(stored_type_of(stream.dtype)), is_complex(stream.dtype)};
  if (std::ranges::count(kComponents, type.component) == 0) {
    reject(
        "SigMF has no type for {}; add the stage {{type: convert, dtype: float32}}, or save to .h5",
        name_of(stream.dtype));
  }
  return type;
}

template <typename Size>
void transpose_items(Bytes from, std::uint64_t rows, std::uint64_t columns, Size item_bytes,
                     std::byte* to) {
  // A tile's lines of both matrices stay in the cache, whichever side is the long one.
  constexpr std::uint64_t kTile = 256;
  const std::uint64_t matrix = rows * columns * item_bytes;
  for (const std::byte* in = from.data(); in < from.data() + from.size();
       in += matrix, to += matrix) {
    for (std::uint64_t top = 0; top < rows; top += kTile) {
      for (std::uint64_t left = 0; left < columns; left += kTile) {
        const std::uint64_t right = std::min(left + kTile, columns);
        for (std::uint64_t row = top; row < std::min(top + kTile, rows); ++row) {
          for (std::uint64_t column = left; column < right; ++column) {
            std::memcpy(to + (column * rows + row) * item_bytes,
                        in + (row * columns + column) * item_bytes, item_bytes);
          }
        }
      }
    }
  }
}

}  // namespace

std::string Datatype::name() const {
  const std::size_t bits = 8 * size_of(component);
  const char* const order = big_endian ? "_be" : "_le";
  return fmt::format("{}{}{}{}", complex ? 'c' : 'r', name_of(component).front(), bits,
                     bits == 8 ? "" : order);
}

std::optional<Datatype> Datatype::parse(std::string_view name) {
  const bool big_endian = name.ends_with("_be");
  // Files in use leave out the byte order, or give one for single bytes.
  if (big_endian || name.ends_with("_le")) name.remove_suffix(3);
  for (const DType component : kComponents) {
    const Datatype type{component, name.starts_with('c'), big_endian};
    const std::string own = type.name();
    if (own.substr(0, own.find('_')) == name) return type;
  }
  return std::nullopt;
}

std::optional<std::size_t> find_field(const StreamInfo& stream, std::string_view name) {
  const auto found = std::ranges::find(stream.fields, name);
  if (found == stream.fields.end()) return std::nullopt;
  return found - stream.fields.begin();
}

SampleLayout SampleLayout::of(const RecordedStream& stream, const StatedSignal& stated,
                              std::span<const std::uint64_t> fields) {
  const StreamInfo& info = stream.info;
  SampleLayout layout{datatype_of(info)};
  Sampling sampling = stream.origin.value_or(StreamOrigin()).sampling;
  if (!all_keep(info.stages, Kept::samples)) sampling = {.rows = sampling.rows};
  const auto reorders = [](const StageInfo& stage) {
    return stage.type == "transpose" || stage.type == "remap";
  };
  // The rows may then be channels of a later axis, as SigMF has them anyway.
  const bool rows_moved =
      std::ranges::any_of(info.stages, reorders) && info.shape.front() != sampling.rows;
  const bool rows_are_last = rows_moved && info.shape.back() == sampling.rows;
  if (rows_moved) sampling.rows = 1;
  const auto row = shape_of_row(info.shape, sampling.rows);
  const std::vector<std::uint64_t> shape = row.value_or(info.shape);
  layout.rows = row || all_keep(info.stages, Kept::samples) ? sampling.rows : 1;
  const auto field = [&](std::string_view name) -> std::optional<std::uint64_t> {
    const std::optional<std::size_t> index = find_field(info, name);
    if (!index || *index >= fields.size() || !all_keep(info.stages, Kept::samples))
      return std::nullopt;
    return fields[*index];
  };
  // Another layout may mean something else by `channels` or `bits`. Only VDIF has ticks.
  const auto vdif_field = [&](std::string_view name) {
    return sampling.ticks_per_second != 0 ? field(name) : std::nullopt;
  };

  Datatype& type = layout.datatype;
  if (!is_complex(info.dtype)) {
    const bool is_stated_complex = stated.datatype.value_or("").starts_with('c');
    const bool has_two_channels = shape.size() == 2 && stated.num_channels == 2 * layout.rows;
    const bool has_pairs =
        shape.size() > 1 && shape.back() == 2 && !has_two_channels && !rows_are_last;
    type.complex = field("complex").value_or(stated.datatype ? is_stated_complex : has_pairs) != 0;
  }
  if (stated.datatype && !field("complex") && *stated.datatype != type.name()) {
    reject("the metadata's `datatype` is {:.20}, but frames of {} are stored as {}; write that",
           *stated.datatype, name_of(info.dtype), type.name());
  }

  const std::uint64_t parts = type.complex && !is_complex(info.dtype) ? 2 : 1;
  const std::uint64_t elements = product_of(info.shape);
  const std::uint64_t in_row = elements / layout.rows / parts;
  std::uint64_t row_channels = std::max<std::uint64_t>(in_row / shape.front(), 1);
  if (sampling.samples != 0) {
    row_channels = in_row % sampling.samples == 0 ? in_row / sampling.samples : 0;
  } else if (const auto channels = vdif_field("channels")) {
    row_channels = *channels;
  } else if (stated.num_channels) {
    row_channels = *stated.num_channels % layout.rows == 0 ? *stated.num_channels / layout.rows : 0;
  } else if (sampling.one_channel) {
    row_channels = 1;
  }
  const bool is_packed =
      vdif_field("bits").value_or(8 * size_of(type.component)) != 8 * size_of(type.component) &&
      std::ranges::count(info.stages, "convert", &StageInfo::type) == 0;
  if (is_packed || row_channels == 0 || in_row == 0 || in_row % row_channels != 0 ||
      elements != in_row * parts * layout.rows) {
    reject(
        "frames of {} [{}] do not divide into whole samples of all channels; unpack packed samples "
        "with a `convert` stage, and check `num_channels` and `datatype` in the metadata",
        name_of(info.dtype), fmt::join(info.shape, ", "));
  }
  layout.channels = row_channels * layout.rows;
  layout.samples = in_row / row_channels;
  return layout;
}

std::vector<ByteRange> SampleLayout::samples_in(std::span<const ByteRange> ranges,
                                                std::uint64_t frame_size) const {
  const std::uint64_t step = frame_size / rows / samples;
  std::vector<ByteRange> all;
  for (const ByteRange& range : ranges) {
    const std::uint64_t first = range.offset / step;
    const std::uint64_t count = (range.offset + range.size + step - 1) / step - first;
    // An empty range stands for a loss whose place is not known.
    if (range.size == 0 || count >= samples) return {{0, samples}};
    const std::uint64_t before_row_ends = std::min(count, samples - first % samples);
    all.push_back({first % samples, before_row_ends});
    if (count > before_row_ends) all.push_back({0, count - before_row_ends});
  }
  std::ranges::sort(all, {}, &ByteRange::offset);
  std::vector<ByteRange> merged;
  for (const ByteRange& range : all) {
    if (merged.empty() || range.offset > merged.back().offset + merged.back().size)
      merged.push_back(range);
    ByteRange& last = merged.back();
    last.size = std::max(last.size, range.offset + range.size - last.offset);
  }
  return merged;
}

void transpose(Bytes from, std::uint64_t rows, std::uint64_t columns, std::uint64_t item_bytes,
               std::byte* to) {
  // With a constant size, each copy is a single instruction.
  const auto with = [&](auto size) { transpose_items(from, rows, columns, size, to); };
  switch (item_bytes) {
    case 1:
      return with(std::integral_constant<std::uint64_t, 1>());
    case 2:
      return with(std::integral_constant<std::uint64_t, 2>());
    case 4:
      return with(std::integral_constant<std::uint64_t, 4>());
    case 8:
      return with(std::integral_constant<std::uint64_t, 8>());
    default:
      return with(item_bytes);
  }
}

}  // namespace headrace::sigmf
