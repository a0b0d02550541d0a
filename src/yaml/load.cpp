// Turns a file's text into settings, within the limits of docs/limits.md.
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <unordered_map>
#include <utility>

#include "core/units.hpp"
#include "yaml/setting.hpp"
#include "yaml/stray_characters.hpp"

namespace headrace {
namespace {

constexpr std::size_t kMaxFileBytes = kMiB;
// These limits apply after aliases are expanded, since aliases can make a small file grow without
// bound.
constexpr std::size_t kMaxValues = 20000;
constexpr std::size_t kMaxText = 4 * kMiB;

std::string joined(const std::string& path, std::string_view key) {
  return path.empty() ? std::string(key) : fmt::format("{}.{}", path, key);
}

std::string read_text(const std::filesystem::path& file) {
  std::ifstream stream(file, std::ios::binary);
  std::string text(kMaxFileBytes + 1, '\0');
  stream.read(text.data(), static_cast<std::streamsize>(text.size()));
  if (!stream.is_open() || stream.bad()) {
    reject("cannot read the pipeline file {}: {}", file.string(), errno_text());
  }
  text.resize(static_cast<std::size_t>(stream.gcount()));
  const bool utf16 = text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff");
  if (text.size() > kMaxFileBytes || (!utf16 && text.find('\0') != std::string::npos)) {
    reject(
        "{} is not a pipeline file (those are YAML, up to {}); a capture goes in a pipeline "
        "file's source.path",
        file.string(), format_size(kMaxFileBytes));
  }
  return text;
}

std::string_view hint_at_syntax(std::string_view text) {
  const auto has = [&](const char* part) { return text.find(part) != std::string_view::npos; };
  if (has("\n\t") || has("\n  \t")) return "; indent with spaces, not tabs";
  if (has("\r") && !has("\n")) return "; end its lines with LF or CRLF, not CR";
  return hint_at_stray_characters(text);
}

struct LimitExceeded {
  YAML::Mark mark;
  std::string what;
};

void check_extent(const YAML::Mark& mark, std::size_t values, int depth) {
  if (values > kMaxValues) {
    throw LimitExceeded{mark,
                        fmt::format("more than {} keys and values; put long lists in a .npy file",
                                    format_count(kMaxValues))};
  }
  if (depth > Setting::kMaxDepth) {
    throw LimitExceeded{mark,
                        fmt::format("nested more than {} deep; check the brackets and aliases",
                                    Setting::kMaxDepth)};
  }
}

/// Checks the limits in a first pass that builds nothing. yaml-cpp has no limits of its own: its
/// nodes take some hundred times the size of their text, and a stray comma makes it produce empty
/// documents without end.
class LimitChecker final : public YAML::EventHandler {
 public:
  void OnDocumentStart(const YAML::Mark& mark) override {
    if (std::exchange(document_at_, mark.pos) == mark.pos)
      throw YAML::ParserException(mark, "something here belongs to no key or list");
  }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t) override { count(mark); }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t) override { count(mark); }
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t,
                const std::string&) override {
    refuse_long(mark, tag);
    count(mark);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t,
                       YAML::EmitterStyle::value) override {
    refuse_long(mark, tag);
    descend(mark);
  }
  void OnSequenceEnd() override { --depth_; }
  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t,
                  YAML::EmitterStyle::value) override {
    refuse_long(mark, tag);
    descend(mark);
  }
  void OnMapEnd() override { --depth_; }

 private:
  /// A %TAG directive can expand every use of a short tag to any length.
  static void refuse_long(const YAML::Mark& mark, const std::string& tag) {
    if (tag.size() > 256) throw LimitExceeded{mark, "a tag of more than 256 characters; remove it"};
  }
  void count(const YAML::Mark& mark) { check_extent(mark, ++values_, depth_); }
  void descend(const YAML::Mark& mark) {
    count(mark);
    ++depth_;
  }

  int document_at_ = -1;
  int depth_ = 0;
  std::size_t values_ = 0;
};

YAML::Node only_document(const std::string& text) {
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  LimitChecker checker;
  while (parser.HandleNextDocument(checker)) {
  }
  std::vector<YAML::Node> documents = YAML::LoadAll(text);
  std::vector<YAML::Node> filled;
  std::ranges::copy_if(documents, std::back_inserter(filled),
                       [](const YAML::Node& document) { return !document.IsNull(); });
  if (filled.size() > 1) throw LimitExceeded{filled[1].Mark(), "a second YAML document; keep one"};
  return filled.empty() ? YAML::Node() : filled.front();
}

}  // namespace

class Setting::Converter {
 public:
  explicit Converter(const Origin& origin) : origin_(origin) {}

  [[nodiscard]] std::string location(const YAML::Mark& mark) const {
    return origin_.has_lines ? fmt::format("{}:{}", origin_.name, std::max(mark.line, 0) + 1)
                             : origin_.name;
  }

  Setting convert(const YAML::Node& node, const YAML::Mark& mark, const std::string& path,
                  int depth) {
    Setting setting;
    setting.path_ = path;
    setting.origin_ = location(mark);
    check_extent(mark, ++values_, depth);
    if (node.IsScalar()) {
      setting.kind_ = Kind::value;
      setting.text_ = node.Scalar();
      setting.quoted_ = node.Tag() == "!" || node.Tag() == "tag:yaml.org,2002:str";
    }
    text_bytes_ += path.size() + setting.text_.size();
    if (text_bytes_ > kMaxText) {
      throw LimitExceeded{mark,
                          fmt::format("keys and values come to more than {}; check the aliases",
                                      format_size(kMaxText))};
    }
    if (node.IsSequence()) add_items(node, depth, setting);
    if (node.IsMap()) add_entries(node, depth, setting);
    return setting;
  }

 private:
  void add_items(const YAML::Node& node, int depth, Setting& list) {
    list.kind_ = Kind::list;
    for (const YAML::Node& item : node) {
      const std::string index = std::to_string(list.children_.size());
      list.children_.push_back(convert(item, item.Mark(), joined(list.path_, index), depth + 1));
      list.children_.back().key_ = index;
    }
  }

  void add_entries(const YAML::Node& node, int depth, Setting& map) {
    map.kind_ = Kind::map;
    std::unordered_map<std::string, std::size_t> known;
    for (const auto& entry : node) {
      const std::string key = entry.first.Scalar();
      Setting child = convert(entry.second, entry.first.Mark(), joined(map.path_, key), depth + 1);
      child.key_ = key;
      if (key == "<<") child.refuse("YAML's merge keys are not read; write the keys out");
      if (const auto [earlier, fresh] = known.emplace(key, map.children_.size()); !fresh) {
        child.refuse(fmt::format("this key is given twice (first at {}); keep one",
                                 map.children_[earlier->second].origin_));
      }
      map.children_.push_back(std::move(child));
    }
  }

  const Origin& origin_;
  std::size_t values_ = 0;
  std::size_t text_bytes_ = 0;
};

Setting Setting::from_yaml(const std::string& text, const Origin& origin, const std::string& path) {
  Converter converter(origin);
  try {
    const YAML::Node root = only_document(text);
    return converter.convert(root, root.Mark(), path, 0);
  } catch (const LimitExceeded& exceeded) {
    reject("{}: {}", converter.location(exceeded.mark), exceeded.what);
  } catch (const YAML::Exception& error) {
    reject("{}: this is not valid YAML: {}{}", converter.location(error.mark), error.msg,
           hint_at_syntax(text));
  }
}

Setting Setting::load(const std::filesystem::path& file, std::span<const std::string> changes) {
  return parse(read_text(file), file.string(), changes);
}

}  // namespace headrace
