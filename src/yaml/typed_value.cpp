#include "yaml/typed_value.hpp"

#include <charconv>
#include <nlohmann/json.hpp>
#include <optional>

#include "core/names.hpp"

namespace headrace {
namespace {

using OrderedJson = nlohmann::ordered_json;

template <typename Number, typename... Base>
std::optional<OrderedJson> parse_whole(std::string_view text, Base... base) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base...);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return std::make_optional<OrderedJson>(number);
}

std::optional<OrderedJson> number_in(std::string_view text) {
  if (text.starts_with("0x")) return parse_whole<std::uint64_t>(text.substr(2), 16);
  if (text.starts_with("0o")) return parse_whole<std::uint64_t>(text.substr(2), 8);
  if (text.starts_with('+')) text.remove_prefix(1);
  const std::string lower = lower_case(text);
  if (lower == ".inf" || lower == ".nan") return OrderedJson::object({{"", lower.substr(1)}});
  if (lower == "-.inf") return OrderedJson::object({{"", "-inf"}});
  if (lower.find_first_not_of("0123456789.e+-") != std::string::npos) return std::nullopt;
  if (auto whole = parse_whole<std::int64_t>(text)) return whole;
  if (auto whole = parse_whole<std::uint64_t>(text)) return whole;
  return parse_whole<double>(text);
}

OrderedJson typed_scalar(const Setting& setting, NonFinite non_finite) {
  const std::string& text = setting.text();
  if (setting.is_quoted()) return text;
  const std::string lower = lower_case(text);
  if (lower == "true" || lower == "false") return lower == "true";
  OrderedJson value = number_in(text).value_or(text);
  if (value.is_object() && non_finite == NonFinite::refused)
    setting.refuse("JSON has no infinity or NaN; write it in quotes, as text");
  return value;
}

}  // namespace

OrderedJson typed_value(const Setting& setting, NonFinite non_finite) {
  if (setting.has_keys()) {
    OrderedJson map = OrderedJson::object();
    for (const Setting& entry : setting.entries()) {
      if (entry.key().empty()) entry.refuse("a key may not be empty");
      map[entry.key()] = typed_value(entry, non_finite);
    }
    return map;
  }
  if (setting.items().data() == &setting) return typed_scalar(setting, non_finite);
  if (!setting.is_list()) return nullptr;
  OrderedJson list = OrderedJson::array();
  for (const Setting& item : setting.items()) list.push_back(typed_value(item, non_finite));
  return list;
}

}  // namespace headrace
