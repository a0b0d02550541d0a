#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "headrace/types.hpp"

namespace headrace {

/// Reads the parameters of a stage. They may come from another relay, so whatever is absent or of
/// another type reads as empty or 0, and nothing throws.
class StageParameters {
 public:
  explicit StageParameters(const StageInfo& stage)
      : all_(nlohmann::json::parse(stage.parameters, nullptr, false)) {}

  [[nodiscard]] bool has(const char* key) const { return all_.contains(key); }
  [[nodiscard]] bool flag(const char* key) const { return has(key) && all_[key] == true; }
  [[nodiscard]] std::string text(const char* key) const {
    return has(key) && all_[key].is_string() ? all_[key].get<std::string>() : "";
  }
  [[nodiscard]] double number(const char* key) const {
    return has(key) && all_[key].is_number() ? all_[key].get<double>() : 0;
  }
  [[nodiscard]] std::uint64_t count(const char* key) const {
    return has(key) && is_count(all_[key]) ? all_[key].get<std::uint64_t>() : 0;
  }
  [[nodiscard]] std::vector<double> numbers(const char* key) const {
    return list<double>(key, [](const nlohmann::json& item) { return item.is_number(); });
  }
  [[nodiscard]] std::vector<std::uint64_t> counts(const char* key) const {
    return list<std::uint64_t>(key, is_count);
  }

 private:
  /// Counts have 32 bits, so that their sums and products cannot overflow.
  static bool is_count(const nlohmann::json& value) {
    return value.is_number_unsigned() && value.get<std::uint64_t>() <= UINT32_MAX;
  }

  template <typename T>
  std::vector<T> list(const char* key, bool (*accepts)(const nlohmann::json&)) const {
    if (!has(key) || !all_[key].is_array()) return {};
    std::vector<T> items;
    for (const nlohmann::json& item : all_[key]) {
      if (!accepts(item)) return {};
      items.push_back(item.get<T>());
    }
    return items;
  }

  nlohmann::json all_;
};

}  // namespace headrace
