#pragma once

#include <string>
#include <vector>

#include "headrace/types.hpp"

namespace headrace {

/// A line of a pipeline file, without its section's indent.
struct YamlLine {
  std::string text;
  std::string comment;  ///< It starts with "Guess" unless the capture shows the value.
};

/// The `frame`, `layout` and `stages` that a stream seems to have.
struct Guess {
  std::string preset;  ///< Empty for a layout that was inferred.
  std::string summary;
  std::vector<std::size_t> shape;
  DType dtype = DType::uint8;
  std::string shape_comment;
  std::string dtype_comment = "Guess: headers do not say what the bytes mean.";
  bool big_endian = false;  ///< `frame.byte_order`
  std::vector<YamlLine> layout;
  /// The items of `stages`, each written as in `- {type: convert, dtype: float32}`.
  std::vector<YamlLine> stages;
  bool has_counter = true;
  bool has_part_for_each_sender = false;
  /// Whether the format was recognised, although no preset reads it.
  bool is_known_format = false;
  /// The fraction of the stream's bytes that are known to be data other than the frames'.
  double other_data = 0;
  std::uint32_t window = 0;  ///< `assemble.window`, or 0 for the default.
  /// Reasons not to trust the guess that running it cannot reveal, each as a clause.
  std::vector<std::string> doubts;
  /// Other readings of the stream, to try in this order if the capture contradicts this one.
  std::vector<Guess> fallbacks;

  /// A guess whose layout names that preset. A recogniser goes on to set the type and further keys.
  static Guess of_preset(const std::string& preset, std::string summary,
                         std::vector<std::size_t> shape);
  /// Sets `frame_step`, in place of any earlier value. A step of 0 stands for `any`.
  void set_step(std::uint64_t step);
  [[nodiscard]] bool has_frame_id() const;
  [[nodiscard]] std::string yaml() const;
};

std::string yaml_section(std::string_view name, const std::vector<YamlLine>& lines);

}  // namespace headrace
