#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "presets/gvsp/gvsp_header.hpp"

namespace headrace::gvsp {

/// Decides which of the images that leaders announce are frames, and warns of each other kind.
///
/// A frame's shape does not say everything about an image: Mono8 and BayerRG8 look alike. So the
/// first image that fits it sets the size and pixel format for the rest. All threads share one.
class ImageCheck {
 public:
  /// An image must have `bytes`. `shape` is the frame's, or empty if an image is only a part of it.
  ImageCheck(std::uint32_t bytes, std::vector<std::uint64_t> shape)
      : bytes_(bytes), shape_(std::move(shape)) {}

  /// Images with different values of `tile` fill different parts of a frame, and may differ.
  bool admits(const Leader& leader, std::uint16_t tile);
  /// The height of an image, if the frame's shape leaves no doubt of it.
  [[nodiscard]] std::optional<std::uint64_t> lines() const;
  /// Whether the frame is a flat array that takes the block's chunks together with its image.
  [[nodiscard]] bool takes_chunks(const Leader& leader) const;

 private:
  /// `exact` means that the shape has the height and width as two axes.
  enum class Fit : std::uint8_t { none, whole_lines, exact };

  [[nodiscard]] Fit fit(const Image& image) const;
  void warn_once(const std::string& message);

  const std::uint32_t bytes_;
  const std::vector<std::uint64_t> shape_;
  std::mutex mutex_;
  std::map<std::uint16_t, Image> admitted_;
  std::optional<Image> refused_;  // The latest, so that a run of them formats no message.
  std::vector<std::string> warnings_;
  bool warned_of_move_ = false;
};

}  // namespace headrace::gvsp
