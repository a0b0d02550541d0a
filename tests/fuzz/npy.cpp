#include "arrays/readers.hpp"
#include "target.hpp"

void headrace::fuzz::feed(Bytes input) {
  const StoredArray array = open_npy(as_file(input));
  expect(array.read().size() == array.type.size_bytes());
  expect(array.numbers().size() * size_of(array.type.dtype) == array.type.size_bytes());
}
