// Lets a consumer prove that it knows a token without sending the token.
#pragma once

#include <string>

namespace headrace {

/// Returns cryptographically random bytes.
std::string fresh_secret();
/// Returns the HMAC-SHA256 of a relay's nonce, keyed with the token.
std::string proof_of(const std::string& token, const std::string& nonce);
/// Compares in constant time, so that timing does not reveal where two secrets differ.
bool same_secret(const std::string& one, const std::string& other);

}  // namespace headrace
