// The first byte chooses the element size. The rest is tried as a chunk, and then as a frame.
#include "codec/bslz4.hpp"

#include <algorithm>
#include <vector>

#include "target.hpp"

void headrace::fuzz::feed(Bytes input) {
  if (input.size() <= bslz4::kHeaderBytes) return;
  const std::size_t width = 1U << (load<std::uint8_t>(input.data()) % 5U);
  const Bytes rest = input.subspan(1);

  const Bytes frame = rest.first(rest.size() / width * width);
  std::vector<std::byte> chunk(bslz4::most_bytes(frame.size()));
  chunk.resize(bslz4::compress(frame, width, chunk));
  std::vector<std::byte> plain(frame.size());
  bslz4::decompress(chunk, width, plain);
  expect(std::ranges::equal(plain, frame));

  // A vector of the exact size lets the sanitizer see any write beyond the frame.
  std::vector<std::byte> said(load_big<std::uint64_t>(rest.data()) % (1U << 20U));
  bslz4::decompress(rest, width, said);
}
