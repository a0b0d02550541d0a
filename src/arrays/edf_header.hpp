#pragma once

#include <cstdint>
#include <istream>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace headrace {

/// The text before each frame of an EDF (ESRF data format) file: `{`, then `key = value ;` for each
/// entry, then `}` and the end of a line. Keys match in any letter case. All throw InputError.
class EdfHeader {
 public:
  /// Reads from the file's position to the start of the frame's values. Returns nothing at the end.
  static std::optional<EdfHeader> read(std::istream& file, const std::string& name);

  [[nodiscard]] std::optional<std::string> text(std::string_view key) const;
  [[nodiscard]] std::optional<std::uint64_t> count(std::string_view key) const;
  /// Takes the entries that this header lacks from the file's general header.
  void inherit(const EdfHeader& general);

 private:
  EdfHeader(std::string name, std::string_view entries);

  std::string name_;
  std::map<std::string, std::string> values_;
};

}  // namespace headrace
