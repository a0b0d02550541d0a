#include "record/metadata_reader.hpp"
#include "target.hpp"

void headrace::fuzz::feed(Bytes input) {
  MetadataReader lines(as_file(input), {.dtype = DType::uint16, .shape = {4, 8}}, 0);
  for (StoredFrame frame; lines.next(frame); frame = {}) {
    expect(frame.relay != 0 ||
           frame.info.fields.size() == lines.contents().stream.info.fields.size());
  }
}
