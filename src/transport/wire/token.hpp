// Proving a token without showing it.
#pragma once

#include <string>

namespace headrace {

/// Bytes that nobody can guess.
std::string fresh_secret();
/// HMAC-SHA256 of a relay's nonce.
std::string proof_of(const std::string& token, const std::string& nonce);
/// It takes the same time wherever they differ.
bool same_secret(const std::string& one, const std::string& other);

}  // namespace headrace
