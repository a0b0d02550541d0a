#include "transport/wire/token.hpp"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include <fstream>

#include "core/fail.hpp"
#include "headrace/delivery.hpp"

namespace headrace {
namespace {

constexpr int kSecretBytes = 32;
constexpr std::size_t kLongestToken = 4096;

unsigned char* bytes_of(std::string& text) { return reinterpret_cast<unsigned char*>(text.data()); }

}  // namespace

std::string read_token(const std::filesystem::path& file) {
  std::string token(kLongestToken + 1, '\0');
  std::ifstream stream(file, std::ios::binary);
  stream.read(token.data(), std::ssize(token));
  if (stream.bad() || (stream.fail() && !stream.eof())) {
    reject("cannot read the token file {}: {}", file.string(), errno_text());
  }
  token.resize(static_cast<std::size_t>(stream.gcount()));
  const bool too_long = token.size() > kLongestToken;
  token.erase(token.find_last_not_of(" \t\r\n\v\f") + 1);
  if (token.empty() || too_long) {
    reject("the token file {} {}; make one with `openssl rand -hex 32 > FILE`", file.string(),
           too_long ? fmt::format("has more than {} bytes", kLongestToken) : "is empty");
  }
  return token;
}

std::string fresh_secret() {
  std::string secret(kSecretBytes, '\0');
  if (RAND_bytes(bytes_of(secret), kSecretBytes) != 1) fail("OpenSSL gives no random numbers");
  return secret;
}

std::string proof_of(const std::string& token, const std::string& nonce) {
  // The prefix makes the proof useless to any other service that has the same token.
  std::string text = "headrace consumer " + nonce;
  std::string proof(EVP_MAX_MD_SIZE, '\0');
  unsigned size = 0;
  if (HMAC(EVP_sha256(), token.data(), static_cast<int>(token.size()), bytes_of(text), text.size(),
           bytes_of(proof), &size) == nullptr) {
    fail("OpenSSL cannot compute HMAC-SHA256; check its configuration");
  }
  proof.resize(size);
  return proof;
}

bool same_secret(const std::string& one, const std::string& other) {
  return one.size() == other.size() && CRYPTO_memcmp(one.data(), other.data(), one.size()) == 0;
}

}  // namespace headrace
