#include "discovery/etcd_client.hpp"

#include <openssl/evp.h>

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "discovery/http_call.hpp"

namespace headrace {
namespace {

using Json = nlohmann::json;

constexpr Duration kCallDeadline = 2s;

std::string to_base64(const std::string& bytes) {
  std::string text(2 * bytes.size() + 4, '\0');
  text.resize(static_cast<std::size_t>(EVP_EncodeBlock(
      reinterpret_cast<unsigned char*>(text.data()),
      reinterpret_cast<const unsigned char*>(bytes.data()), static_cast<int>(bytes.size()))));
  return text;
}

std::string from_base64(const std::string& text) {
  std::string bytes(text.size(), '\0');
  const int size = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                                   reinterpret_cast<const unsigned char*>(text.data()),
                                   static_cast<int>(text.size()));
  // OpenSSL counts the padding as bytes.
  const int padding =
      static_cast<int>(text.ends_with('=')) + static_cast<int>(text.ends_with("=="));
  bytes.resize(static_cast<std::size_t>(std::max(0, size - padding)));
  return bytes;
}

/// The members of a request that select the keys with a prefix.
std::string range_of(const std::string& prefix) {
  std::string end = prefix;
  ++end.back();
  return fmt::format(R"("key":"{}","range_end":"{}")", to_base64(prefix), to_base64(end));
}

/// Returns null for a member that is absent. The gateway leaves out all that are zero or empty.
const Json& member_of(const Json& object, const char* name) {
  static const Json kAbsent;
  const auto found = object.find(name);
  return found == object.end() ? kAbsent : *found;
}

std::string string_in(const Json& object, const char* name) {
  const auto* text = member_of(object, name).get_ptr<const std::string*>();
  return text != nullptr ? *text : "";
}

/// The gateway writes 64-bit numbers as strings.
long long number_in(const Json& object, const char* name) {
  return std::strtoll(string_in(object, name).c_str(), nullptr, 10);
}

Json read_answer(const std::string& body) {
  Json answer = Json::parse(body, nullptr, false);
  // A call that streams wraps each of its results, and each of its errors.
  if (answer.contains("result")) answer = Json(std::move(answer["result"]));
  if (member_of(answer, "header").is_object()) return answer;
  const std::string why =
      string_in(answer, "message") + string_in(member_of(answer, "error"), "message");
  if (!why.empty()) fail("it refuses: {:?}", why.substr(0, 200));
  fail("its answer {:?} is not from the JSON gateway of etcd 3.4 or later", body.substr(0, 60));
}

}  // namespace

Json EtcdClient::call(std::string_view path, const std::string& request) {
  const GiveUp give_up = give_up_after(kCallDeadline, stopping_);
  if (addresses_.empty()) addresses_ = resolver_.resolve(give_up);
  for (;;) {
    try {
      const HttpReply reply =
          send_request(addresses_[0], {"POST", host_, path, "{" + request + "}"}, give_up);
      if (reply.status == 0)
        fail("it does not answer in HTTP; use a client port of etcd that has no TLS");
      return read_answer(reply.body);
    } catch (const Error&) {
      // An address is not to blame for a call that its owner has ended.
      if (!stopping_()) addresses_.erase(addresses_.begin());
      if (addresses_.empty() || give_up()) throw;
    }
  }
}

std::string EtcdClient::grant(std::chrono::seconds time_to_live) {
  const Json answer = call("/v3/lease/grant", fmt::format(R"("TTL":{})", time_to_live.count()));
  const long long lease = number_in(answer, "ID");
  // A key that is put with lease 0 would never expire.
  if (lease == 0) fail("it granted no lease");
  return std::to_string(lease);
}

bool EtcdClient::renew(const std::string& lease) {
  return number_in(call("/v3/lease/keepalive", fmt::format(R"("ID":"{}")", lease)), "TTL") > 0;
}

void EtcdClient::revoke(const std::string& lease) {
  call("/v3/lease/revoke", fmt::format(R"("ID":"{}")", lease));
}

void EtcdClient::put(const std::string& key, const std::string& lease) {
  call("/v3/kv/put", fmt::format(R"("key":"{}","lease":"{}")", to_base64(key), lease));
}

bool EtcdClient::has(const std::string& key) {
  const std::string request = fmt::format(R"("key":"{}","count_only":true)", to_base64(key));
  return number_in(call("/v3/kv/range", request), "count") > 0;
}

EtcdClient::Listing EtcdClient::list(const std::string& prefix) {
  const Json answer = call(
      "/v3/kv/range", fmt::format(R"({},"keys_only":true,"limit":{})", range_of(prefix), kMaxKeys));
  Listing listing{{},
                  member_of(answer, "more") == true,
                  std::to_string(number_in(member_of(answer, "header"), "revision"))};
  for (const Json& key : member_of(answer, "kvs")) {
    std::string name = from_base64(string_in(key, "key"));
    if (name.starts_with(prefix) && listing.keys.size() < kMaxKeys)
      listing.keys.push_back({std::move(name), string_in(key, "mod_revision")});
  }
  return listing;
}

void EtcdClient::await_change(const std::string& prefix, const std::string& revision,
                              Duration longest) {
  if (addresses_.empty()) return;
  const std::string request =
      fmt::format(R"({{"create_request":{{{},"start_revision":"{}"}}}})", range_of(prefix),
                  std::strtoull(revision.c_str(), nullptr, 10) + 1);
  try {
    // The first line confirms the watch, and the second is an event or the watch's end.
    send_request(addresses_[0], {"POST", host_, "/v3/watch", request, 2},
                 give_up_after(longest, stopping_));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next listing reports any fault.
  }
}

}  // namespace headrace
