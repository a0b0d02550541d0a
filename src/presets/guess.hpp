#pragma once

#include <optional>
#include <string>
#include <vector>

#include "headrace/types.hpp"
#include "presets/sample.hpp"

namespace headrace::inspect {

/// A line of a pipeline file, without its section's indent.
struct Line {
  std::string text;
  std::string comment;  ///< It starts with "Guess" unless the capture shows the value.
};

/// The `frame` and `layout` that a stream seems to have.
struct Guess {
  std::string preset;  ///< Empty for a layout that was worked out.
  std::string summary;
  std::vector<std::size_t> shape;
  DType dtype = DType::uint8;
  std::string shape_comment;
  std::string dtype_comment = "Guess: headers do not say what the bytes mean.";
  std::vector<Line> layout;
  bool has_counter = true;

  [[nodiscard]] std::string yaml() const;
};

std::string section(std::string_view name, const std::vector<Line>& lines);

std::optional<Guess> recognise_preset(const Samples& samples);
/// Layouts that explain how the bytes change. There is one at least, unless all are empty.
std::vector<Guess> work_out_layouts(const Samples& samples);

}  // namespace headrace::inspect
