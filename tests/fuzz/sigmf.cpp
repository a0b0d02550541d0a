#include <vector>

#include "record/sigmf/sample_frames.hpp"
#include "record/sigmf/tar.hpp"
#include "target.hpp"

// The input is an archive whose first member is the metadata, or is the metadata itself. Either way
// it serves as the samples too.
void headrace::fuzz::feed(Bytes input) {
  InputFile file(as_file(input));
  Bytes text = input;
  if (!input.empty() && input.front() != std::byte{'{'}) {
    const std::vector<sigmf::tar::Member> members = sigmf::tar::list(file);
    for (const auto& member : members)
      expect(member.bytes.offset + member.bytes.size <= input.size());
    if (!members.empty()) text = input.subspan(members[0].bytes.offset, members[0].bytes.size);
  }
  const auto store = sigmf::cut_into_frames(
      std::move(file), {0, input.size()},
      sigmf::Description::parse({reinterpret_cast<const char*>(text.data()), text.size()}), {});
  const std::size_t frame_bytes = store->contents().stream.info.frame_bytes();
  if (frame_bytes > kMiB) return;
  std::vector<std::byte> values(frame_bytes);
  for (StoredFrame frame; store->next(frame); frame = {}) {
    std::uint64_t end = 0;
    for (const ByteRange& range : frame.info.missing) {
      expect(range.offset >= end);
      end = range.offset + range.size;
    }
    expect(end <= frame_bytes);
    store->read_values({&frame.place, 1}, values);
  }
}
