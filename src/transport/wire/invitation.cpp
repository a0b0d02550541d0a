#include "transport/wire/invitation.hpp"

#include <isa-l/crc.h>

#include <charconv>

#include "core/fail.hpp"

namespace headrace {
namespace {

constexpr std::string_view kPrefix = "invitation-";
constexpr std::size_t kChecksumDigits = 8;

// An invitation has a checksum because UCX trusts a worker's address, and a damaged one can crash
// it.
std::string checksum_of(std::string_view digits) {
  return fmt::format(
      "{:08x}",
      crc32_gzip_refl(0, reinterpret_cast<const unsigned char*>(digits.data()), digits.size()));
}

}  // namespace

std::string to_text(const protocol::Invitation& invitation) {
  std::string digits;
  for (const std::byte byte : protocol::encode(invitation)) {
    digits += fmt::format("{:02x}", std::to_integer<unsigned>(byte));
  }
  return fmt::format("{}{}{}", kPrefix, checksum_of(digits), digits);
}

std::optional<protocol::Invitation> parse_invitation(std::string_view text) {
  if (!text.starts_with(kPrefix) || text.find(':') != std::string_view::npos) return std::nullopt;
  text = text.substr(0, text.find_last_not_of(" \t\r\n") + 1).substr(kPrefix.size());
  const std::string_view digits = text.substr(std::min(kChecksumDigits, text.size()));
  if (!digits.empty() && text.starts_with(checksum_of(digits))) {
    std::vector<std::uint8_t> bytes(digits.size() / 2);
    for (std::size_t i = 0; i < bytes.size(); ++i) {
      std::from_chars(&digits[2 * i], &digits[2 * i] + 2, bytes[i], 16);
    }
    const protocol::Message message = protocol::decode(std::as_bytes(std::span(bytes)));
    if (const auto* invitation = std::get_if<protocol::Invitation>(&message)) return *invitation;
  }
  reject("this invitation is damaged or cut short; pass on the whole text that `invite` returned");
}

}  // namespace headrace
