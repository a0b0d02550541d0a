#include "arrays/edf_header.hpp"

#include <algorithm>
#include <charconv>
#include <utility>

#include "core/fail.hpp"
#include "core/names.hpp"
#include "core/units.hpp"

namespace headrace {
namespace {

constexpr std::size_t kMaxEdfHeaderBytes = kMiB;
// Some writers pad with zero bytes.
constexpr std::string_view kEdfBlanks(" \t\r\n\0", 5);

}  // namespace

std::optional<EdfHeader> EdfHeader::read(std::istream& file, const std::string& name) {
  const std::streamoff start = file.tellg();
  std::string text;
  std::size_t bytes = 0;
  for (char letter = 0; !text.ends_with("}\n") && !text.ends_with("}\r\n"); ++bytes) {
    if (!file.get(letter)) {
      if (text.empty()) return std::nullopt;
      reject("{} is cut short in the header at byte {}; copy it again", name, start);
    }
    if (bytes == kMaxEdfHeaderBytes) {
      reject("{} has a header of more than {} at byte {}; save it with a shorter one", name,
             format_size(kMaxEdfHeaderBytes), start);
    }
    if (text.empty() && kEdfBlanks.find(letter) != std::string_view::npos) continue;
    if (text.empty() && letter != '{') {
      reject("{} is damaged or not an EDF file: no header begins at byte {}; copy or save it again",
             name, start);
    }
    text += letter;
  }
  return EdfHeader(name, std::string_view(text).substr(1));
}

EdfHeader::EdfHeader(std::string name, std::string_view entries) : name_(std::move(name)) {
  for (std::size_t end = 0; (end = entries.find(';')) != std::string_view::npos;) {
    const std::string_view entry = entries.substr(0, end);
    entries.remove_prefix(end + 1);
    const std::size_t equals = entry.find('=');
    if (equals == std::string_view::npos) continue;
    // A comment may follow the semicolon of the line before.
    std::string_view key = without_blanks(entry.substr(0, equals), kEdfBlanks);
    key = without_blanks(key.substr(key.rfind('\n') + 1), kEdfBlanks);
    std::string value(without_blanks(entry.substr(equals + 1), kEdfBlanks));
    // Values are quoted in messages, which must be valid text on one line.
    std::ranges::replace_if(value, [](unsigned char one) { return one < ' ' || one > '~'; }, '?');
    values_[lower_case(key)] = std::move(value);
  }
}

std::optional<std::string> EdfHeader::text(std::string_view key) const {
  const auto found = values_.find(lower_case(key));
  return found != values_.end() ? std::optional(found->second) : std::nullopt;
}

std::optional<std::uint64_t> EdfHeader::count(std::string_view key) const {
  const std::optional<std::string> value = text(key);
  if (!value) return std::nullopt;
  std::uint64_t number = 0;
  const char* const end = value->data() + value->size();
  if (const auto [next, error] = std::from_chars(value->data(), end, number);
      error != std::errc{} || next != end)
    reject("{} has `{} = {:.40}`, which is not a count; save it again", name_, key, *value);
  return number;
}

void EdfHeader::inherit(const EdfHeader& general) {
  for (const auto& [key, value] : general.values_) {
    // These describe the general header itself.
    if (key != "size" && !key.starts_with("edf_")) values_.emplace(key, value);
  }
}

}  // namespace headrace
