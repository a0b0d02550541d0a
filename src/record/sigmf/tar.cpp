#include "record/sigmf/tar.hpp"

#include <algorithm>
#include <charconv>
#include <ctime>
#include <optional>
#include <string_view>
#include <utility>

#include "core/fail.hpp"
#include "core/units.hpp"

namespace headrace::sigmf::tar {
namespace {

struct HeaderField {
  std::size_t at;
  std::size_t size;
};
constexpr HeaderField kName{0, 100};
constexpr HeaderField kMode{100, 8};
constexpr HeaderField kOwner{108, 8};
constexpr HeaderField kGroup{116, 8};
constexpr HeaderField kSize{124, 12};
constexpr HeaderField kModified{136, 12};
constexpr HeaderField kChecksum{148, 8};
constexpr HeaderField kType{156, 1};
constexpr HeaderField kMagic{257, 8};
constexpr HeaderField kPrefix{345, 155};
constexpr std::string_view kPosixMagic{
    "ustar\0"
    "00",
    8};

constexpr std::size_t kMostHeaders = 10'000;
constexpr std::uint64_t kLongestExtension = 16 * kKiB;

std::uint64_t checksum_of(std::string block) {
  block.replace(kChecksum.at, kChecksum.size, kChecksum.size, ' ');
  std::uint64_t sum = 0;
  for (const char byte : block) sum += static_cast<unsigned char>(byte);
  return sum;
}

std::string header_block(std::string_view name, std::uint64_t size, char type) {
  std::string block(kBlock, '\0');
  const auto put_text = [&](HeaderField field, std::string_view text) {
    text.copy(&block[field.at], field.size);
  };
  const auto put_number = [&](HeaderField field, std::uint64_t number) {
    put_text(field, fmt::format("{:0{}o}", number, field.size - 1));
  };
  put_text(kName, name);
  put_number(kMode, 0644);
  put_number(kOwner, 0);
  put_number(kGroup, 0);
  if (size < 8 * kGiB) {
    put_number(kSize, size);
  } else {  // Octal ends here. This binary form is for readers that ignore extended headers.
    block[kSize.at] = '\x80';
    store_big(reinterpret_cast<std::byte*>(&block[kSize.at + 4]), size);
  }
  put_number(kModified, static_cast<std::uint64_t>(std::time(nullptr)));
  block[kType.at] = type;
  put_text(kMagic, kPosixMagic);
  put_number(kChecksum, checksum_of(block));
  return block;
}

/// A record begins with its own length, which counts those digits too.
std::string extended_record(std::string_view key, std::string_view value) {
  const std::string rest = fmt::format(" {}={}\n", key, value);
  std::size_t length = rest.size();
  while (length != rest.size() + std::to_string(length).size()) ++length;
  return std::to_string(length) + rest;
}

std::string_view text_in(std::string_view block, HeaderField field) {
  const std::string_view text = block.substr(field.at, field.size);
  return text.substr(0, text.find('\0'));
}

std::optional<std::uint64_t> number_of(std::string_view text, int base) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  std::uint64_t number = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), number, base);
  return result.ec == std::errc{} ? std::optional(number) : std::nullopt;
}

std::uint64_t size_in(std::string_view block) {
  if (block[kSize.at] != '\x80') return number_of(text_in(block, kSize), 8).value_or(0);
  return load_big<std::uint64_t>(reinterpret_cast<const std::byte*>(&block[kSize.at + 4]));
}

/// What headers of their own say of the next member.
struct Extension {
  void read_records(std::string_view records) {
    while (!records.empty()) {
      const std::uint64_t length = number_of(records, 10).value_or(0);
      const std::size_t space = records.find(' ');
      if (length > records.size() || space >= length || space + 1 == length)
        fail("it is damaged: an extended tar header is not valid");
      const std::string_view record = records.substr(space + 1, length - space - 2);
      if (record.starts_with("path=")) name = record.substr(5);
      if (record.starts_with("size=")) size = number_of(record.substr(5), 10);
      if (record.starts_with("GNU.sparse.")) is_sparse = true;
      records.remove_prefix(length);
    }
  }

  std::optional<std::string> name;
  std::optional<std::uint64_t> size;
  bool is_sparse = false;
};

std::string read_text(const InputFile& file, std::uint64_t offset, std::uint64_t size) {
  std::string text(size, '\0');
  file.read_at(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

std::string name_in(std::string_view block) {
  const bool is_posix = block.substr(kMagic.at, kMagic.size) == kPosixMagic;
  const std::string_view prefix = is_posix ? text_in(block, kPrefix) : "";
  return fmt::format("{}{}{}", prefix, prefix.empty() ? "" : "/", text_in(block, kName));
}

}  // namespace

std::string short_header(const std::string& name, std::uint64_t size) {
  return header_block(name, size, '0');
}

std::string header(const std::string& name, std::uint64_t size) {
  std::string records =
      extended_record("path", name) + extended_record("size", fmt::format("{:020}", size));
  const std::string first = header_block("PaxHeader", records.size(), 'x');
  records.resize(round_up<std::size_t>(records.size(), kBlock));
  return first + records + short_header(name, size);
}

std::vector<Member> list(const InputFile& archive) {
  std::vector<Member> members;
  Extension extension;
  for (std::uint64_t at = 0, headers = 0; at + kBlock <= archive.size(); ++headers) {
    if (headers == kMostHeaders) fail("an archive may have {} entries at most", kMostHeaders);
    const std::string block = read_text(archive, at, kBlock);
    if (block.find_first_not_of('\0') == std::string::npos) break;
    if (number_of(text_in(block, kChecksum), 8) != checksum_of(block)) {
      if (at == 0) fail("it is not a tar archive; if it is compressed, unpack it first");
      fail("it is damaged: the tar header at byte {} is not valid", at);
    }
    at += kBlock;
    const char type = block[kType.at];
    const bool extends = type == 'x' || type == 'L';
    const std::uint64_t size = extends ? size_in(block) : extension.size.value_or(size_in(block));
    if (size > archive.size() - at) fail("it has been cut short");
    if (extends) {
      if (size > kLongestExtension)
        fail("an extended tar header may have {} at most", format_size(kLongestExtension));
      const std::string text = read_text(archive, at, size);
      if (type == 'x') extension.read_records(text);
      if (type == 'L') extension.name = text_in(text, {0, text.size()});
    } else {
      if (extension.is_sparse || type == 'S')
        fail("it has a sparse file; unpack it with tar first");
      if (type == '0' || type == '\0')
        members.push_back({extension.name.value_or(name_in(block)), {at, size}});
      extension = {};
    }
    at += round_up(size, kBlock);
  }
  return members;
}

}  // namespace headrace::sigmf::tar
