#include "stages/rearrange/crystfel.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/fail.hpp"
#include "stages/keyed_lines.hpp"

namespace headrace {
namespace {

constexpr std::size_t kMaxPanels = 4096;
constexpr double kMaxCoordinate = 1U << 27U;

/// The keys that place one panel.
class PanelKeys {
 public:
  /// Other keys are dropped, so that a file cannot make each panel copy many defaults.
  void set(const std::string& key, const std::string& value) {
    constexpr std::array<std::string_view, 9> kKeys{
        "min_fs", "max_fs", "min_ss", "max_ss", "fs", "ss", "corner_x", "corner_y", "res"};
    if (std::ranges::count(kKeys, key) > 0 || (key.starts_with("dim") && key.size() == 4))
      values_[key] = value.substr(0, 256);
  }

  [[nodiscard]] Panel panel(const std::string& name) const {
    return {name, module(), axis("ss"), axis("fs"), {number("corner_y"), number("corner_x")}};
  }
  [[nodiscard]] double resolution() const { return values_.contains("res") ? number("res") : 0; }

 private:
  [[nodiscard]] const std::string& text(const std::string& key) const {
    const auto found = values_.find(key);
    if (found == values_.end()) reject("`{}` is missing", key);
    return found->second;
  }

  [[nodiscard]] double number(const std::string& key) const {
    const double value = number_of({key, text(key)});
    if (std::abs(value) > kMaxCoordinate) reject("`{}` is beyond {:.0f}", key, kMaxCoordinate);
    return value;
  }

  [[nodiscard]] std::uint32_t index(const std::string& key) const {
    const double value = number(key);
    if (value < 0 || value != std::floor(value)) reject("`{}` must be an index, from 0 up", key);
    return static_cast<std::uint32_t>(value);
  }

  /// Reads a sum of terms, such as `-0.001x +1.0y` or `-y`. A term in z is left out.
  [[nodiscard]] Panel::Vector direction(const std::string& key) const {
    std::string rest = text(key);
    std::erase_if(rest, [](char letter) { return letter == ' ' || letter == '\t'; });
    Panel::Vector step{};
    while (!rest.empty()) {
      const std::size_t at = rest.find_first_of("xyz");
      if (at == std::string::npos) reject("`{}` must be a direction, such as -0.01x +1.0y", key);
      std::string factor = rest.substr(0, at);
      if (factor.empty() || factor == "+" || factor == "-") factor += '1';
      if (rest[at] != 'z') step.at(rest[at] == 'y' ? 0 : 1) = number_of({key, factor});
      rest.erase(0, at + 1);
    }
    return step;
  }

  [[nodiscard]] Panel::Axis axis(const std::string& name) const {
    const std::uint32_t first = index("min_" + name);
    const std::uint32_t last = index("max_" + name);
    if (last < first) reject("`max_{0}` is below `min_{0}`", name);
    return {first, last - first + 1, direction(name)};
  }

  [[nodiscard]] std::vector<std::uint32_t> module() const {
    std::vector<std::uint32_t> indices;
    std::string scans;
    for (const auto& [key, value] : values_) {
      if (!key.starts_with("dim") || value == "%") continue;
      if (value == "ss" || value == "fs" || !scans.empty()) {
        scans += value;
      } else {
        indices.push_back(index(key));
      }
    }
    if (!scans.empty() && scans != "ssfs")
      reject("its last two `dim` keys must be ss and then fs; `transpose` can reorder the frame");
    return indices;
  }

  std::map<std::string, std::string> values_;
};

bool declares_bad_pixels(std::string_view key, std::string_view value) {
  return key.starts_with("mask") || key.starts_with("flag_") ||
         (key == "no_index" && value != "0" && value != "false");
}

}  // namespace

CrystfelGeometry read_crystfel(const std::filesystem::path& path) {
  CrystfelGeometry geometry;
  PanelKeys defaults;
  std::map<std::string, PanelKeys> keys;
  std::vector<std::string> names;
  for (const auto& [path_of_key, value] : read_keyed_lines(path, '=', ';')) {
    const std::size_t slash = path_of_key.find('/');
    const std::string key = path_of_key.substr(slash + 1);
    const bool bad_region = path_of_key.starts_with("bad");
    geometry.masks |= bad_region || declares_bad_pixels(key, value);
    if (bad_region || path_of_key.starts_with("group") || path_of_key.starts_with("rigid_group"))
      continue;
    if (slash == std::string::npos) {
      defaults.set(key, value);
      continue;
    }
    // A panel gets the defaults that stand before its first key.
    const auto [panel, added] = keys.try_emplace(path_of_key.substr(0, slash), defaults);
    if (added) names.push_back(panel->first);
    if (names.size() > kMaxPanels) reject("{} may have {} panels", path.string(), kMaxPanels);
    panel->second.set(key, value);
  }
  if (names.empty())
    reject("{} has no panels; give a CrystFEL geometry file, or use `map`", path.string());
  for (const std::string& name : names) {
    try {
      geometry.panels.push_back(keys.at(name).panel(name.substr(0, 64)));
      const double first = keys.at(names.front()).resolution();
      if (std::abs(keys.at(name).resolution() - first) > 1e-4 * first)
        reject("its `res` is not the first panel's, but an image has pixels of one size");
    } catch (const InputError& error) {
      reject("panel {:.64} of {}: {}", name, path.string(), error.what());
    }
  }
  return geometry;
}

}  // namespace headrace
