#include "yaml/setting.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "core/names.hpp"
#include "core/units.hpp"
#include "yaml/stray_characters.hpp"

namespace headrace {
namespace {

/// Shortens a long text, because errors quote what they refuse, and that may be a whole file.
std::string abridged(std::string_view text) {
  constexpr std::size_t kEachEnd = 300;
  if (text.size() <= 3 * kEachEnd) return std::string(text);
  return fmt::format("{} ... {}", text.substr(0, kEachEnd), text.substr(text.size() - kEachEnd));
}

}  // namespace
Setting Setting::parse(const std::string& text, const std::string& origin,
                       std::span<const std::string> changes) {
  Setting root = from_yaml(text, {origin, true}, "");
  for (const std::string& assignment : changes) root.change(assignment);
  return root;
}

void Setting::change(const std::string& assignment) {
  const std::string origin = "--set " + abridged(assignment);
  const std::size_t equals = assignment.find('=');
  if (equals == std::string::npos || equals == 0) {
    reject("{}: write it as key.path=value, such as assemble.window=64", origin);
  }
  const std::string path = assignment.substr(0, equals);
  if (std::ranges::count(path, '.') >= kMaxDepth)
    reject("{}: nested more than {} deep", origin, kMaxDepth);
  std::string text = assignment.substr(equals + 1);
  if (text.starts_with('[') && text.find("]:") != std::string::npos && !text.ends_with(']')) {
    text = '"' + text + '"';  // An IPv6 address, which YAML would take for a list.
  }
  Setting value = from_yaml(text, {origin, false}, path);

  Setting* parent = this;
  for (std::size_t start = 0;;) {
    const std::size_t dot = path.find('.', start);
    const std::string key = path.substr(start, dot - start);
    if (parent->kind_ == Kind::nothing) parent->kind_ = Kind::map;
    auto& siblings = parent->children_;
    auto child = std::ranges::find(siblings, key, &Setting::key_);
    if (child == siblings.end()) {
      if (parent->kind_ != Kind::map) reject("{}: {} has no '{}'", origin, parent->path_, key);
      child = siblings.emplace(siblings.end());
      child->key_ = key;
      child->path_ = path.substr(0, dot);
      child->origin_ = origin;
    }
    if (dot == std::string::npos) {
      value.key_ = key;
      *child = std::move(value);
      if (text == "null") siblings.erase(child);
      return;
    }
    parent = &*child;
    start = dot + 1;
  }
}

void Setting::confine(const std::shared_ptr<const Locate>& locate) {
  locate_ = locate;
  for (Setting& child : children_) child.confine(locate);
}

Setting Setting::overlaid(const std::string& text, const std::string& origin, Locate locate) const {
  Setting keys = from_yaml(text, {origin, false}, path_);
  keys.confine(std::make_shared<const Locate>(std::move(locate)));
  Setting result = *this;
  result.origin_ = origin;
  for (const Setting& entry : keys.entries()) {
    std::erase_if(result.children_, [&](const Setting& old) { return old.key_ == entry.key_; });
    if (entry.kind_ != Kind::nothing) result.children_.push_back(entry);
  }
  return result;
}

std::filesystem::path Setting::file(const std::filesystem::path& folder,
                                    const std::string& name) const {
  return locate_ ? with_location([&] { return (*locate_)(name); }) : folder / name;
}

std::string Setting::location() const {
  return path_.empty() ? origin_ : origin_ + ": " + abridged(path_);
}

void Setting::refuse(std::string_view why) const {
  reject("{}: {}{}", location(), abridged(why), hint_at_stray_characters(key_ + text_));
}

std::span<const Setting> Setting::entries() const {
  if (kind_ == Kind::value || kind_ == Kind::list) {
    refuse(
        "expected keys with values here, each written `key: value` with a space after the colon");
  }
  return children_;
}

const Setting* Setting::find(std::string_view key) const {
  const std::span all = entries();
  const auto found = std::ranges::find(all, key, &Setting::key_);
  return found == all.end() ? nullptr : &*found;
}

const Setting& Setting::require(std::string_view key, std::string_view example) const {
  const Setting* found = find(key);
  if (found == nullptr)
    refuse(fmt::format("`{0}` is missing; add it, as in `{0}: {1}`", key, example));
  return *found;
}

void Setting::allow(const std::vector<std::string_view>& keys) const {
  for (const Setting& entry : entries()) {
    if (std::ranges::find(keys, entry.key_) != keys.end()) continue;
    entry.refuse(fmt::format("unknown key '{}'{} (Known here: {})", entry.key_,
                             did_you_mean(entry.key_, keys), fmt::join(keys, ", ")));
  }
}

void Setting::forbid(std::initializer_list<std::string_view> keys, std::string_view why) const {
  for (const std::string_view key : keys) {
    if (const Setting* found = find(key)) found->refuse(why);
  }
}

std::span<const Setting> Setting::items() const {
  if (kind_ == Kind::list || kind_ == Kind::nothing) return children_;
  return {this, 1};
}

const std::string& Setting::text() const {
  if (kind_ == Kind::nothing) refuse("it has no value; give one, or remove the key");
  if (kind_ != Kind::value) refuse("expected a single value here");
  return text_;
}

std::vector<std::string> Setting::all_values() const {
  if (kind_ == Kind::value) return {text_};
  std::vector<std::string> values;
  for (const Setting& child : children_)
    std::ranges::move(child.all_values(), std::back_inserter(values));
  return values;
}

std::uint64_t Setting::count(std::uint64_t min, std::uint64_t max) const {
  const std::uint64_t value = as(parse_count);
  if (value < min || value > max) refuse(fmt::format("{} is not from {} to {}", value, min, max));
  return value;
}

std::optional<std::uint32_t> Setting::count_or_auto(std::uint32_t min, std::uint32_t max) const {
  const std::string& value = text();
  if (lower_case(value) == "auto") return std::nullopt;
  try {
    return static_cast<std::uint32_t>(count(min, max));
  } catch (const InputError&) {
    refuse(fmt::format("'{}' is neither `auto` nor a number from {} to {}", value, min, max));
  }
}

std::uint64_t Setting::size(std::uint64_t min, std::uint64_t max) const {
  const std::uint64_t value = as(parse_size);
  if (value < min || value > max) {
    refuse(fmt::format("{} is not from {} to {}", format_size(value), format_size(min),
                       format_size(max)));
  }
  return value;
}

bool Setting::flag() const { return choice({"true", "false", "yes", "no", "on", "off"}) % 2 == 0; }

std::size_t Setting::choice(std::initializer_list<std::string_view> names) const {
  return as([&](std::string_view value) { return choose(value, {names.begin(), names.size()}); });
}

}  // namespace headrace
