#include "stages/keyed_lines.hpp"

#include <fstream>

#include "core/fail.hpp"
#include "core/names.hpp"
#include "core/units.hpp"

namespace headrace {
namespace {

constexpr std::size_t kMaxKeyedBytes = 4 * kMiB;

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
    const std::size_t at = line.find(separator);
    if (at == std::string::npos) continue;
    lines.push_back({std::string(without_blanks(line.substr(0, at))),
                     std::string(without_blanks(line.substr(at + 1)))});
  }
  return lines;
}

double number_of(const KeyedLine& line) try {
  return parse_number(std::string_view(line.value).substr(line.value.starts_with('+') ? 1 : 0));
} catch (const InputError&) {
  reject("`{:.64}` is '{:.64}', but must be a number", line.key, line.value);
}

}  // namespace headrace
