#include "arrays/readers.hpp"
#include "target.hpp"

void headrace::fuzz::feed(Bytes input) {
  const StoredArray array = open_edf(as_file(input));
  expect(array.type.size_bytes() < input.size());
  expect(array.read().size() == array.type.size_bytes());
}
