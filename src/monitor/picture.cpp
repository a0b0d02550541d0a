#include "monitor/picture.hpp"

#include <algorithm>
#include <cmath>

#include "codec/bslz4.hpp"
#include "compute/element.hpp"
#include "core/compressed_frame.hpp"
#include "core/units.hpp"

namespace headrace {
namespace {

constexpr std::uint64_t kMaxSide = 256;
constexpr std::uint64_t kMaxCurvePoints = 1024;
constexpr std::uint64_t kMaxChannels = 4;

/// Where each value of a frame goes in its picture.
class Canvas {
 public:
  Canvas(const StreamInfo& stream, const std::optional<CurveAxis>& curve_axis) {
    std::vector<std::uint64_t> shape = stream.shape;
    std::erase(shape, 1);
    if (shape.size() > 2 && shape.back() <= kMaxChannels) {
      channels_ = shape.back();
      shape.pop_back();
    }
    std::uint64_t rows = 1;
    for (std::size_t axis = 0; axis + 1 < shape.size(); ++axis) rows *= shape[axis];
    columns_ = shape.empty() ? 1 : shape.back();
    const bool curve =
        rows == 1 || std::ranges::count(stream.stages, "spectrum", &StageInfo::type) > 0;
    across_ = curve ? divide_up(columns_, kMaxCurvePoints)
                    : divide_up(std::max(rows, columns_), kMaxSide);
    down_ = curve ? rows : std::min(across_, divide_up<std::uint64_t>(rows, 2));
    picture_ = {divide_up(columns_, across_), divide_up(rows, down_), {}, {}};
    if (curve_axis) picture_.curve.emplace(stream, *curve_axis);
    picture_.points.assign(picture_.width * picture_.height, stream.sparse ? 0 : kNan);
    values_ = rows * columns_ * channels_;
  }

  void put(std::uint64_t index, float value) {
    if (index >= values_) return;
    if (picture_.curve) picture_.curve->put(index, value);
    const std::uint64_t pixel = index / channels_;
    float& point =
        picture_.points[pixel / columns_ / down_ * picture_.width + pixel % columns_ / across_];
    point = std::fmax(point, value);
  }
  Picture take() { return std::move(picture_); }

 private:
  std::uint64_t channels_ = 1, columns_ = 1, values_ = 0, across_ = 1, down_ = 1;
  Picture picture_;
};

/// Calls `use` with the index of each value, and the value or its magnitude.
template <typename Use>
void each_value(Bytes bytes, const StreamInfo& stream, const Use& use) {
  const bool complex = stream.dtype == DType::complex64 || stream.dtype == DType::complex128;
  const DType half = stream.dtype == DType::complex64 ? DType::float32 : DType::float64;
  const std::size_t width = size_of(stream.dtype);
  with_type(complex ? half : stream.dtype, [&]<typename T>(T element) {
    const auto number_at = [&](std::size_t offset) {
      float number = 0;
      std::memcpy(&element, &bytes[offset], sizeof element);
      decode(element, stream.marks_invalid, number);
      return number;
    };
    for (std::size_t i = 0; i < bytes.size() / width; ++i) {
      const float first = number_at(i * width);
      use(i, complex ? std::hypot(first, number_at(i * width + sizeof element)) : first);
    }
  });
}

}  // namespace

Picture picture_of(Bytes bytes, const FrameInfo& frame, const StreamInfo& stream,
                   const std::optional<CurveAxis>& curve_axis) {
  Canvas canvas(stream, curve_axis);
  if (stream.sparse) {
    const std::byte* const indices = bytes.data() + frame.parts.front().offset;
    const Part& values = frame.parts.back();
    each_value(bytes.subspan(values.offset, values.type.size_bytes()), stream,
               [&](std::size_t i, float value) {
                 canvas.put(load<std::uint32_t>(indices + 4 * i), value);
               });
  } else {
    std::vector<std::byte> plain;
    if (is_compressed(stream)) {
      plain.resize(ArrayType{stream.dtype, stream.shape}.size_bytes());
      bslz4::decompress(bytes.first(chunk_bytes_of(frame)), size_of(stream.dtype), plain);
      bytes = plain;
    }
    each_value(bytes, stream, [&](std::size_t i, float value) { canvas.put(i, value); });
  }
  return canvas.take();
}

}  // namespace headrace
