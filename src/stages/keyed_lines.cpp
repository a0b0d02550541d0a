#include "stages/keyed_lines.hpp"

#include <fstream>

#include "core/fail.hpp"
#include "core/units.hpp"

namespace headrace {
namespace {

constexpr std::size_t kMaxKeyedBytes = 4 * kMiB;

std::string without_spaces(std::string text) {
  text.erase(text.find_last_not_of(" \t\r") + 1);
  return text.erase(0, text.find_first_not_of(" \t"));
}

}  // namespace

std::vector<KeyedLine> read_keyed_lines(const std::filesystem::path& path, char separator,
                                        char comment) {
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (error) reject("cannot read {}: {}", path.string(), error.message());
  if (size > kMaxKeyedBytes) {
    reject("{} has {}, but such a text may have {}; check that it is the right file", path.string(),
           format_size(size), format_size(kMaxKeyedBytes));
  }
  std::ifstream file(path);
  if (!file) reject("cannot read {}: {}", path.string(), errno_text());
  std::vector<KeyedLine> lines;
  for (std::string line; std::getline(file, line);) {
    line.resize(std::min(line.size(), line.find(comment)));
    if (const std::size_t at = line.find(separator); at != std::string::npos)
      lines.push_back({without_spaces(line.substr(0, at)), without_spaces(line.substr(at + 1))});
  }
  return lines;
}

double number_of(const KeyedLine& line) try {
  return parse_number(std::string_view(line.value).substr(line.value.starts_with('+') ? 1 : 0));
} catch (const InputError&) {
  reject("`{:.64}` is '{:.64}', but must be a number", line.key, line.value);
}

}  // namespace headrace
