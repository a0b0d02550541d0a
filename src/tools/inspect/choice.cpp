#include "tools/inspect/choice.hpp"

#include "headrace/error.hpp"
#include "presets/preset_table.hpp"
#include "tools/inspect/doubts.hpp"
#include "tools/inspect/infer_layout.hpp"

namespace headrace::inspect {
namespace {

/// Keeps the best of the guesses that it has tried on some samples.
class Contest {
 public:
  Contest(const Samples& samples, std::optional<double> counted_loss)
      : samples_(samples), counted_loss_(counted_loss) {}

  /// Tries a guess, and the changes to it that its faults call for.
  void enter(const Guess& guess, double preference) {
    auto choice = run(guess, preference);
    if (!choice) return;
    if (const std::uint64_t step = choice->outcome.step_seen; step > 1 && !guess.preset.empty())
      improve(*choice, preference, [&](Guess& changed) { changed.set_step(step); });
    for (const std::uint32_t window : {128U, 1024U}) {
      const Trial::Outcome& outcome = choice->outcome;
      const bool fits = std::uint64_t{outcome.frame_bytes} * window <= kMaxWindowBytes;
      const bool lags = outcome.packets.late + outcome.packets.stray > outcome.copies ||
                        (outcome.flows > 1 && outcome.restarts > 0);
      if (fits && lags)
        improve(*choice, preference, [&](Guess& changed) { changed.window = window; });
    }
    // Where the gaps in the ids are not losses, the frames may still be right.
    if (!choice->holds() && choice->outcome.faults.timeless_missing > 0) {
      Guess uneven = choice->guess;
      uneven.set_step(0);
      const auto other = run(uneven, kUnevenPreference * preference);
      if (other && other->holds()) choice = other;
    }
    keep(*choice, preference);
  }

  /// Enters a guess only if heavy loss is the one reason to doubt it. It cannot win, but it stops
  /// others from winning by disguising that loss.
  void enter_if_lossy(const Guess& guess, double preference) {
    const auto choice = run(guess, preference);
    if (choice && !choice->holds() && fits_but_for_holes(guess, choice->outcome))
      keep(*choice, preference);
  }

  [[nodiscard]] const std::optional<Choice>& best() const { return best_; }
  [[nodiscard]] bool has_winner(double merit = 0) const {
    return best_ && best_->holds() && best_->merit >= merit;
  }

 private:
  /// Open frames take twice this much memory.
  static constexpr std::uint64_t kMaxWindowBytes = std::uint64_t{1} << 29U;
  static constexpr double kUnevenPreference = 0.9;

  struct Entry {
    Choice choice;
    double preference;
    bool lossy;
  };

  /// Loss must not hand the win to a guess that would have come second without it.
  void keep(const Choice& choice, double preference) {
    entries_.push_back({choice, preference, fits_but_for_holes(choice.guess, choice.outcome)});
    best_.reset();
    for (const Entry& entry : entries_) {
      const auto exposes = [&](const Entry& other) {
        return other.lossy && other.preference > entry.preference &&
               disguises_holes(entry.choice.outcome, other.choice.outcome);
      };
      if (std::ranges::none_of(entries_, exposes) && (!best_ || is_better(entry.choice, *best_)))
        best_ = entry.choice;
    }
  }

  /// A guess that fits, but whose payload is in doubt, is not displaced by one that fits worse: the
  /// doubt is about the same bytes, and the other guess merely fails to notice it.
  static bool is_better(const Choice& one, const Choice& other) {
    const auto rank = [](const Choice& choice) {
      return std::pair(choice.doubts.size() == choice.guess.doubts.size(), choice.merit);
    };
    return rank(one) > rank(other);
  }

  template <typename Change>
  void improve(Choice& choice, double preference, Change change) const {
    Guess changed = choice.guess;
    change(changed);
    const auto other = run(changed, preference);
    if (other && is_better(*other, choice)) choice = *other;
  }

  [[nodiscard]] std::optional<Choice> run(const Guess& guess, double preference) const try {
    Trial trial(guess);
    for (const Sample* sample : samples_) trial.add(*sample);
    const Trial::Outcome outcome = trial.finish();
    return Choice{guess, outcome, doubts_about(guess, outcome, counted_loss_),
                  preference * fitness_of(outcome), counted_loss_};
  } catch (const InputError&) {
    return std::nullopt;
  }

  const Samples& samples_;
  std::optional<double> counted_loss_;
  std::vector<Entry> entries_;
  std::optional<Choice> best_;
};

std::optional<Choice> choose_preset(const Samples& samples) {
  const auto preset = recognise_preset(samples);
  if (!preset) return std::nullopt;
  Contest contest(samples, {});
  contest.enter(*preset, 1);
  for (const Guess& fallback : preset->fallbacks) {
    if (!contest.has_winner()) contest.enter(fallback, 1);
  }
  return contest.best();
}

std::optional<Choice> choose_inferred(const Samples& samples) {
  const LayoutSearch search(samples);
  Contest contest(samples, search.loss());
  if (const auto guess = search.recognised()) contest.enter(*guess, 1);
  if (contest.best()) return contest.best();
  for (const auto& [guess, preference] : search.simple()) contest.enter(guess, preference);
  if (!contest.has_winner(0.985)) {
    for (const auto& [guess, preference] : search.sparse())
      contest.enter_if_lossy(guess, preference);
  }
  const bool has_counters = contest.best().has_value();
  if (!contest.has_winner(0.985)) {
    for (const auto& [guess, preference] : search.thorough()) contest.enter(guess, preference);
  }
  // Joining packets as they arrive fits any capture, so it must not hide counters that were found.
  // A search of short stretches finds some in any bytes, but those explain little of the rest.
  const std::optional<Choice>& best = contest.best();
  const bool counts = contest.has_winner() || has_counters || (best && best->merit > 0.55);
  if (counts && best && best->guess.has_frame_id()) return best;
  Contest last_resort(samples, {});
  if (const auto guess = search.by_angle()) last_resort.enter(*guess, 1);
  if (last_resort.has_winner()) return last_resort.best();
  if (counts) return best;
  if (const auto guess = search.without_counter()) last_resort.enter(*guess, 1);
  return last_resort.best();
}

}  // namespace

std::optional<Choice> choose_layout(const Samples& samples) {
  auto preset = choose_preset(samples);
  // A preset that places next to nothing has recognised another format by mistake.
  if (preset && (preset->holds() || fraction(preset->outcome.packets.placed, samples.size()) > 0.1))
    return preset;
  auto inferred = choose_inferred(samples);
  const bool explains = inferred && inferred->holds() &&
                        (inferred->guess.has_counter || inferred->guess.is_known_format);
  return preset && !explains ? preset : inferred;
}

}  // namespace headrace::inspect
