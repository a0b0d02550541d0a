#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/fail.hpp"

namespace headrace {

/// A value in a pipeline file that knows where it was written, so that errors can say so.
class Setting {
 public:
  static constexpr int kMaxDepth = 16;

  /// `changes` are `key.path=value`. A value of `null` removes its key.
  static Setting load(const std::filesystem::path& file, std::span<const std::string> changes);
  /// `origin` is what errors call the text.
  static Setting parse(const std::string& text, const std::string& origin,
                       std::span<const std::string> changes = {});

  /// Returns the file that a name stands for. Throws InputError if that file may not be read.
  using Locate = std::function<std::filesystem::path(const std::string&)>;
  /// Returns this setting with the keys of `text` in place of its own, where `null` removes a key.
  /// The text comes from outside, so only `locate` may find the files that it names.
  [[nodiscard]] Setting overlaid(const std::string& text, const std::string& origin,
                                 Locate locate) const;
  /// Whether the setting comes from such a text. Its files must then not refer to other files.
  [[nodiscard]] bool is_confined() const { return locate_ != nullptr; }
  /// Returns the file that a name in this setting stands for. `folder` is the pipeline file's.
  [[nodiscard]] std::filesystem::path file(const std::filesystem::path& folder,
                                           const std::string& name) const;

  /// Null if the key is absent.
  [[nodiscard]] const Setting* find(std::string_view key) const;
  /// `example` shows the user what to add.
  [[nodiscard]] const Setting& require(std::string_view key, std::string_view example) const;
  /// Refuses any other key.
  void allow(const std::vector<std::string_view>& keys) const;
  /// Refuses these keys, giving `why`.
  void forbid(std::initializer_list<std::string_view> keys, std::string_view why) const;

  [[nodiscard]] const std::string& key() const { return key_; }
  [[nodiscard]] bool has_keys() const { return kind_ == Kind::map; }
  [[nodiscard]] bool is_list() const { return kind_ == Kind::list; }
  /// Whether the value is marked as text, even if it looks like a number.
  [[nodiscard]] bool is_quoted() const { return quoted_; }
  [[nodiscard]] std::span<const Setting> entries() const;
  /// A list's items. A single value is a list of one.
  [[nodiscard]] std::span<const Setting> items() const;
  [[nodiscard]] const std::string& text() const;
  /// This setting's value, or all the values at any depth below it.
  [[nodiscard]] std::vector<std::string> all_values() const;
  [[nodiscard]] std::uint64_t count(std::uint64_t min, std::uint64_t max) const;
  /// Returns nothing for the value `auto`.
  [[nodiscard]] std::optional<std::uint32_t> count_or_auto(std::uint32_t min,
                                                           std::uint32_t max) const;
  [[nodiscard]] std::uint64_t size(std::uint64_t min, std::uint64_t max) const;
  [[nodiscard]] bool flag() const;
  /// The index of the value among `names`.
  [[nodiscard]] std::size_t choice(std::initializer_list<std::string_view> names) const;

  /// Runs `function`, and adds this setting's location to any InputError that it throws.
  template <typename Function>
  auto with_location(const Function& function) const {
    try {
      return function();
    } catch (const InputError& error) {
      refuse(error.what());
    }
  }
  template <typename Parser>
  auto as(Parser parser) const {
    const std::string& value = text();
    return with_location([&] { return parser(value); });
  }

  [[noreturn]] void refuse(std::string_view why) const;
  /// Where the setting was written, such as `pipeline.yaml:3: source.listen`.
  [[nodiscard]] std::string location() const;

 private:
  enum class Kind : std::uint8_t { nothing, value, list, map };
  struct Origin {
    std::string name;
    bool has_lines;
  };
  class Converter;

  static Setting from_yaml(const std::string& text, const Origin& origin, const std::string& path);
  void change(const std::string& assignment);
  void confine(const std::shared_ptr<const Locate>& locate);

  Kind kind_ = Kind::nothing;
  bool quoted_ = false;
  std::string key_;
  std::string path_;
  std::string origin_;
  std::string text_;
  std::vector<Setting> children_;
  std::shared_ptr<const Locate> locate_;
};

}  // namespace headrace
