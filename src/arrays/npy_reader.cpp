#include <algorithm>
#include <charconv>
#include <fstream>

#include "arrays/readers.hpp"
#include "core/bytes.hpp"

namespace headrace {
namespace {

constexpr std::uint32_t kMaxHeaderBytes = 65536;
constexpr std::size_t kMaxNpyAxes = 32;

/// The Python dictionary at the start of the file.
class NpyHeader {
 public:
  explicit NpyHeader(const std::filesystem::path& path) : name_(path.string()) {
    std::ifstream file(path, std::ios::binary);
    std::string start(8, '\0');
    file.read(start.data(), 8);
    if (!start.starts_with("\x93NUMPY") || start[6] < 1 || start[6] > 3) refuse();
    const std::streamsize length_bytes = start[6] == 1 ? 2 : 4;
    std::uint32_t length = 0;
    file.read(reinterpret_cast<char*>(&length), length_bytes);
    if (length > kMaxHeaderBytes) refuse();
    text_.resize(length);
    if (!file.read(text_.data(), length)) refuse();
    end_ = start.size() + static_cast<std::size_t>(length_bytes) + length;
    std::erase(text_, ' ');
    std::ranges::replace(text_, '"', '\'');
  }

  [[nodiscard]] bool fortran_order() const { return value("fortran_order").starts_with("True"); }

  [[nodiscard]] bool boolean() const { return value("descr").find("b1'") == 2; }

  [[nodiscard]] RawLayout layout() const {
    const std::string_view rest = value("descr");
    const std::string_view code = rest.substr(0, rest.find('\'', 1) + 1);
    const auto is = [&](std::string_view kind) {
      return code.size() > 3 && code.substr(2, code.size() - 3) == kind;
    };
    if (boolean()) return {DType::uint8, false, end_};
    for (int index = 0; index <= static_cast<int>(DType::complex128); ++index) {
      const auto dtype = static_cast<DType>(index);
      if (is(fmt::format("{}{}", name_of(dtype).front(), size_of(dtype))))
        return {dtype, code[1] == '>', end_};
    }
    reject("{} holds {}, not plain numbers; save it as float64 or an integer type", name_,
           code.starts_with('\'') ? code : "records");
  }

  [[nodiscard]] std::vector<std::uint64_t> shape() const {
    std::string_view rest = value("shape");
    if (!rest.starts_with('(')) refuse();
    std::vector<std::uint64_t> lengths;
    for (rest.remove_prefix(1); !rest.starts_with(')');) {
      const auto [next, error] =
          std::from_chars(rest.data(), rest.data() + rest.size(), lengths.emplace_back());
      if (error != std::errc{} || lengths.size() > kMaxNpyAxes) refuse();
      rest.remove_prefix(static_cast<std::size_t>(next - rest.data()));
      if (rest.starts_with('L')) rest.remove_prefix(1);  // Python 2 wrote this suffix.
      if (rest.starts_with(',')) rest.remove_prefix(1);
    }
    return lengths;
  }

 private:
  [[noreturn]] void refuse() const {
    reject("{} has no valid .npy header; write it with numpy.save", name_);
  }

  /// Returns the header's text from that key's value onwards.
  [[nodiscard]] std::string_view value(std::string_view key) const {
    const std::string label = fmt::format("'{}':", key);
    const std::size_t at = text_.find(label);
    if (at == std::string::npos) refuse();
    return std::string_view(text_).substr(at + label.size());
  }

  std::string name_;
  std::string text_;
  std::uint64_t end_ = 0;
};

std::vector<std::byte> to_row_major(const std::vector<std::byte>& stored, const ArrayType& type) {
  const std::size_t width = size_of(type.dtype);
  std::vector<std::byte> ordered(stored.size());
  for (std::size_t from = 0; from < stored.size() / width; ++from) {
    std::size_t rest = from;
    std::size_t to = 0;
    for (const std::uint64_t length : type.shape) {
      to = to * length + rest % length;
      rest /= length;
    }
    std::memcpy(&ordered[to * width], &stored[from * width], width);
  }
  return ordered;
}

}  // namespace

NpyLayout read_npy_header(const std::filesystem::path& path) {
  const NpyHeader header(path);
  return {header.layout(), header.shape(), header.fortran_order(), header.boolean()};
}

StoredArray open_npy(const std::filesystem::path& path) {
  const NpyLayout layout = read_npy_header(path);
  StoredArray array = with_shape(open_raw(path, layout.elements), layout.shape);
  if (layout.fortran_order)
    array.read = [read = array.read, type = array.type] { return to_row_major(read(), type); };
  return array;
}

}  // namespace headrace
