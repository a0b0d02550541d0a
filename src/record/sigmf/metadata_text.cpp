#include "record/sigmf/metadata_text.hpp"

#include <algorithm>
#include <string_view>
#include <utility>

namespace headrace::sigmf {
namespace {

constexpr std::string_view kOpening = "{\n\"global\": ";
constexpr std::array<std::string_view, 2> kBeforeList{",\n\"captures\": [",
                                                      "\n],\n\"annotations\": ["};
constexpr std::string_view kClosing = "\n]\n}\n";
constexpr std::string_view kBetweenEntries = ",\n";

}  // namespace

void MetadataText::set_global(std::string object) {
  global_is_written_ = global_is_written_ && object == global_;
  global_ = std::move(object);
}

void MetadataText::add(List list, const std::string& object) {
  std::string& text = lists_.at(static_cast<std::size_t>(list)).text;
  text.append(text.empty() ? "\n" : kBetweenEntries).append("  ").append(object);
}

bool MetadataText::full() const {
  return lists_[0].text.size() + lists_[1].text.size() >= kMostBytes;
}

std::optional<std::vector<MetadataText::Patch>> MetadataText::patches() {
  if (!global_is_written_) return std::nullopt;
  std::vector<Patch> all;
  for (Entries& list : lists_) {
    Patch patch{list.room, {}};
    while (list.written < list.text.size()) {
      const std::size_t end =
          std::min(list.text.find(kBetweenEntries, list.written + 1), list.text.size());
      const std::size_t size = end - list.written;
      if (list.room % kPage + size > kPage) list.room = round_up<std::uint64_t>(list.room, kPage);
      if (size > kPage || list.room + size > list.room_end) return std::nullopt;
      patch.text.resize(list.room - patch.offset, ' ');
      patch.text.append(list.text, list.written, size);
      list.room += size;
      list.written = end;
    }
    if (!patch.text.empty()) all.push_back(std::move(patch));
  }
  return all;
}

std::string MetadataText::with_room() {
  std::string all = std::string(kOpening) + global_;
  for (std::size_t i = 0; i < lists_.size(); ++i) {
    Entries& list = lists_.at(i);
    all.append(kBeforeList.at(i)).append(list.text);
    list.written = list.text.size();
    list.room = all.size();
    all.append(std::max(list.text.size() / 2, kPage), ' ');
    list.room_end = all.size();
  }
  global_is_written_ = true;
  return all.append(kClosing);
}

void MetadataText::confirm() {
  for (Entries& list : lists_) list.confirmed = list.text.size();
}

std::string MetadataText::finished() const {
  std::string all = std::string(kOpening) + global_;
  for (std::size_t i = 0; i < lists_.size(); ++i)
    all.append(kBeforeList.at(i)).append(lists_.at(i).text, 0, lists_.at(i).confirmed);
  return all.append(kClosing);
}

}  // namespace headrace::sigmf
