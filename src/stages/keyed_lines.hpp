// Small text files of keys and values, in which other programs describe a detector.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace headrace {

struct KeyedLine {
  std::string key;
  std::string value;
};

/// Returns the lines that have a `separator`, without what follows `comment` and without spaces
/// around the key and the value. Throws InputError, as for a file of more than 4 MiB.
std::vector<KeyedLine> read_keyed_lines(const std::filesystem::path& path, char separator,
                                        char comment);

/// Throws InputError unless the value is a finite number.
double number_of(const KeyedLine& line);

}  // namespace headrace
