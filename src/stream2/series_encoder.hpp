#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/clock.hpp"
#include "core/stream_event.hpp"
#include "record/detector_start.hpp"
#include "stream2/cbor_writer.hpp"
#include "stream2/format.hpp"
#include "stream2/message.hpp"

namespace headrace::stream2 {

/// Composes the messages of a stream's series, one series after another.
class SeriesEncoder {
 public:
  /// `start` is a JSON object with fields for every start message.
  SeriesEncoder(StreamInfo stream, std::string start);

  void begin(const AcquisitionInfo& acquisition);
  void begin_outside_acquisition(const FrameInfo& first);

  [[nodiscard]] const CborWriter& start() const { return start_; }
  /// `position` counts the series' earlier frames, with those that were lost.
  [[nodiscard]] CborWriter image(const FrameInfo& frame, const std::byte* data,
                                 std::string_view meta, std::uint64_t position);
  [[nodiscard]] CborWriter end() const;

 private:
  /// The start, stop and real time of an exposure, in nanoseconds since the series' date.
  using Exposure = std::array<std::uint64_t, 3>;

  [[nodiscard]] nlohmann::json start_fields(const AcquisitionInfo& acquisition) const;
  void divide_into_channels(nlohmann::json& fields);
  [[nodiscard]] CborWriter head(std::string_view type, std::size_t other_fields) const;
  [[nodiscard]] std::uint64_t field(const FrameInfo& frame, Field which) const;
  Exposure time_exposure(const FrameInfo& frame);
  void write_user_data(const FrameInfo& frame, std::string_view meta, CborWriter& message) const;
  void write_channels(const FrameInfo& frame, const std::byte* data, CborWriter& message) const;

  StreamInfo stream_;
  MergedExposures merged_;
  std::string own_fields_;
  /// Where each of `kFieldNames` is among the stream's fields.
  std::array<std::optional<std::size_t>, kFieldNames.size()> field_indices_;
  /// Whether the frames first came from a stream2 source, and so have their images' ids and times.
  bool from_stream2_ = false;

  SeriesName series_;
  std::vector<std::string> channels_;
  ArrayType channel_type_;
  std::uint64_t count_time_ = 0;
  std::optional<Time> date_;
  std::string date_text_;
  CborWriter start_;
};

}  // namespace headrace::stream2
