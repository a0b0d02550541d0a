#include "source/relay/upstream.hpp"

#include <algorithm>
#include <thread>

#include "core/fail.hpp"
#include "core/log.hpp"
#include "discovery/resolver.hpp"
#include "transport/probe/client/probe_client.hpp"

namespace headrace {
namespace {

// Relays that start together are all compared, but one that is down does not hold up the rest.
constexpr Duration kTimeForOtherRelays = 1s;
constexpr Duration kTimeForOneQuestion = 2s;

class UpstreamQuestion {
 public:
  explicit UpstreamQuestion(const HostPort& relay) : name_(relay.text()), resolver_(relay) {}

  std::optional<Upstream> ask(const std::string& token, const GiveUp& stopped) {
    std::vector<Address> addresses;
    try {
      addresses = resolver_.resolve(give_up_after(1s, stopped));
    } catch (const Error& error) {
      why_not_ = error.what();
      return std::nullopt;
    }
    try {
      const auto welcome = fetch_welcome(addresses, token, now() + kTimeForOneQuestion, why_not_);
      if (!welcome) return std::nullopt;
      return Upstream{welcome->stream, StreamOrigin::parse(welcome->origin)};
    } catch (const Error& error) {
      reject("{}{}", error.what(),
             std::string_view(error.what()).find("token") != std::string_view::npos
                 ? " (here that is source.token_file)"
                 : "");
    }
  }

  [[nodiscard]] std::string trouble() const { return fmt::format("{} ({})", name_, why_not_); }

 private:
  std::string name_;
  Resolver resolver_;
  std::string why_not_;
};

}  // namespace

std::vector<std::optional<Upstream>> ask_upstream(const std::vector<HostPort>& relays,
                                                  const std::string& token, Duration timeout,
                                                  const GiveUp& stopped) {
  std::vector<UpstreamQuestion> questions(relays.begin(), relays.end());
  std::vector<std::optional<Upstream>> answers(relays.size());
  const auto answered = [](const auto& answer) { return answer.has_value(); };
  Time deadline = deadline_after(timeout);
  Time notice_due = now() + 1s;
  for (;; std::this_thread::sleep_for(kGiveUpPeriod)) {
    for (std::size_t i = 0; i < relays.size(); ++i) {
      if (stopped()) throw Stopped();
      if (!answers[i]) answers[i] = questions[i].ask(token, stopped);
    }
    const bool any = std::ranges::any_of(answers, answered);
    if (any) deadline = std::min(deadline, now() + kTimeForOtherRelays);
    if (std::ranges::all_of(answers, answered) || (any && now() >= deadline)) return answers;
    if (now() >= deadline) {
      reject(
          "the type of the frames must come from a running relay, but none answers at {}; start it "
          "first",
          questions.front().trouble());
    }
    if (!any && now() >= notice_due) {
      log::info("waiting for a relay at {}", questions.front().trouble());
      notice_due = Time::max();
    }
  }
}

}  // namespace headrace
