#include "history/history_entry.hpp"

#include <cstring>
#include <utility>

#include "core/bytes.hpp"
#include "core/units.hpp"

namespace headrace {
namespace {

constexpr std::size_t kWord = sizeof(std::uint64_t);

std::uint64_t word_of(Time time) {
  return static_cast<std::uint64_t>(time.time_since_epoch().count());
}

struct WordReader {
  std::uint64_t next() { return load<std::uint64_t>(std::exchange(at, at + kWord)); }
  Time time() { return Time(Duration(static_cast<std::int64_t>(next()))); }
  void fill(std::vector<std::uint64_t>& list) {
    list.resize(next());
    for (std::uint64_t& item : list) item = next();
  }

  const std::byte* at;
};

}  // namespace

void KeptFrames::pack(const FrameInfo& frame, Time time, std::uint64_t gap,
                      std::vector<std::uint64_t>& words) {
  const auto add = [&](auto... values) { (words.push_back(values), ...); };
  const auto add_list = [&](const std::vector<std::uint64_t>& list) {
    add(list.size());
    for (const std::uint64_t item : list) add(item);
  };
  add(word_of(time), gap, frame.id, frame.restarts, word_of(frame.received), frame.size);
  add_list(frame.fields);
  add(frame.missing.size());
  for (const ByteRange& range : frame.missing) add(range.offset, range.size);
  add(frame.parts.size());
  for (const Part& part : frame.parts) {
    add(part.offset, static_cast<std::uint64_t>(part.type.dtype));
    add_list(part.type.shape);
  }
}

void KeptFrames::pack(std::span<const std::string> meta, std::vector<std::uint64_t>& words) {
  words.push_back(meta.size());
  for (const std::string& text : meta) {
    words.push_back(text.size());
    const std::size_t start = words.size();
    words.resize(start + divide_up(text.size(), kWord));
    std::memcpy(words.data() + start, text.data(), text.size());
  }
}

KeptFrames KeptFrames::unpack(const std::byte* packed, std::size_t count) {
  WordReader words{packed};
  KeptFrames kept;
  kept.frames.resize(count);
  for (FrameInfo& frame : kept.frames) {
    kept.times.push_back(words.time());
    kept.gaps.push_back(words.next());
    frame.id = words.next();
    frame.restarts = static_cast<std::uint32_t>(words.next());
    frame.received = words.time();
    frame.size = words.next();
    words.fill(frame.fields);
    frame.missing.resize(words.next());
    for (ByteRange& range : frame.missing) range = {words.next(), words.next()};
    frame.parts.resize(words.next());
    for (Part& part : frame.parts) {
      part.offset = words.next();
      part.type.dtype = static_cast<DType>(words.next());
      words.fill(part.type.shape);
    }
  }
  kept.meta.resize(words.next());
  for (std::string& text : kept.meta) {
    const std::size_t size = words.next();
    text.assign(reinterpret_cast<const char*>(words.at), size);
    words.at += round_up(size, kWord);
  }
  return kept;
}

}  // namespace headrace
