#include "grammar/numbers.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <compare>
#include <map>
#include <string>
#include <string_view>

#include "base/error.h"

namespace millrace::grammar {
namespace {

constexpr std::string_view kNumberAlphabet = "+-.0123456789Ee";  // Ascending.
constexpr int kWholeDigits = 19;
constexpr int kFractionDigits = 20;
constexpr int kExponentDigits = 2;
constexpr int kExactDigits = 15;  // A double holds every decimal of this many.
constexpr int kMaxStepPlaces = 4;
constexpr double kMaxStep = 5'000;  // Much more would exhaust the Effort.

// A bound on a number's magnitude.
struct Decimal {
  std::string whole = "0";
  std::string fraction;  // Does not end in 0.
  bool exclusive = false;
};

Decimal to_decimal(long double magnitude, bool exclusive) {
  if (magnitude == std::floor(magnitude)) return {fmt::format("{:.0f}", std::abs(magnitude)), "", exclusive};
  std::array<char, 400> buffer{};
  const char* end =
      std::to_chars(buffer.begin(), buffer.end(), static_cast<double>(magnitude), std::chars_format::fixed).ptr;
  const std::string_view text(buffer.data(), end - buffer.data());
  const size_t point = text.find('.');
  return {std::string(text.substr(0, point)), std::string(text.substr(point + 1)), exclusive};
}

// The magnitudes that the numbers of one sign may have.
struct Magnitudes {
  bool possible = true;
  std::array<std::optional<Decimal>, 2> bounds;  // Low and high.
};

class NumberCompiler {
 public:
  explicit NumberCompiler(NumberRange range) {
    if (range.multiple_of) set_step(*range.multiple_of);
    if (range.integers_only) fraction_digits_ = 0;
    has_exponent_ = fraction_digits_ > 0 && !range.low && !range.high && !range.multiple_of;
    // A reader rounds to a double, which must not land on an excluded bound.
    for (auto* bound : {&range.low, &range.high}) {
      if (!*bound || !(*bound)->exclusive || fraction_digits_ == 0) continue;
      const double inner =
          std::nextafter(static_cast<double>((*bound)->value), bound == &range.low ? HUGE_VAL : -HUGE_VAL);
      if (std::isfinite(inner)) *bound = NumberBound{inner};
    }
    const auto negated = [](std::optional<NumberBound> bound) {
      if (bound) bound->value = -bound->value;
      return bound;
    };
    sides_ = {magnitudes(range.low, range.high), magnitudes(negated(range.high), negated(range.low))};
    if (!has_exponent_ && (!sides_[1].bounds[0] || range.high->value == 0))
      sides_[1].bounds[0] = {"0", "", true};  // No -0.
  }

  Dfa compile(Effort& effort) const {
    Dfa dfa;
    for (const char symbol : kNumberAlphabet) {
      if (dfa.interval_starts.back() != static_cast<char32_t>(symbol)) {
        dfa.interval_starts.push_back(symbol);
        dfa.interval_columns.push_back(0);
      }
      dfa.interval_columns.back() = static_cast<uint32_t>(dfa.columns++);
      dfa.interval_starts.push_back(symbol + 1);
      dfa.interval_columns.push_back(0);
    }
    std::vector<State> states = {{Part::start}, {Part::dead}};
    std::map<State, uint32_t> numbers = {{states[0], 0}, {states[1], 1}};
    for (size_t i = 0; i < states.size(); ++i) {
      effort.spend(4 * dfa.columns);
      dfa.accepts.push_back(accepts(states[i]));
      dfa.targets.push_back(1);
      for (const char symbol : kNumberAlphabet) {
        const auto [entry, is_new] = numbers.try_emplace(follow(states[i], symbol), states.size());
        if (is_new) states.push_back(entry->first);
        dfa.targets.push_back(entry->second);
      }
    }
    dfa.measure(0, effort);
    return dfa;
  }

 private:
  enum class Part { dead, start, whole, zero, fraction, exponent_sign, exponent };

  struct State {
    Part part = Part::dead;
    bool negative = false;
    int digits = 0;              // In this part.
    std::array<int, 2> order{};  // How the digits so far compare with each bound's: -1, 0 or 1.
    int remainder = 0;           // Of the digits so far, divided by the step.

    auto operator<=>(const State&) const = default;
  };

  // Validators divide in binary floating point, where 0.07 is no multiple of 0.01. So a step must be exact there.
  void set_step(double step) {
    if (step > kMaxStep || std::fmod(step, std::ldexp(1, -kMaxStepPlaces)) != 0) {
      fail("only multiples of 1/{} up to {} can be enforced; count in a smaller unit, such as cents",
           1 << kMaxStepPlaces, kMaxStep);
    }
    for (; step != std::floor(step); step *= 10) ++step_places_;
    step_ = static_cast<int>(step);
    fraction_digits_ = step_places_;
    whole_digits_ = kExactDigits - step_places_;
  }

  Magnitudes magnitudes(const std::optional<NumberBound>& low, const std::optional<NumberBound>& high) {
    if (high && high->value < 0) return {false};
    Magnitudes side;
    if (high) side.bounds[1] = to_decimal(high->value, high->exclusive);
    if (low && low->value >= 0) {
      side.bounds[0] = to_decimal(low->value, low->exclusive);
      if (step_ == 1) whole_digits_ = std::max(whole_digits_, static_cast<int>(side.bounds[0]->whole.size()) + 1);
    }
    return side;
  }

  State add_digit(State state, char digit, std::string Decimal::* part) const {
    for (size_t i = 0; i < 2; ++i) {
      const std::optional<Decimal>& bound = sides_[state.negative].bounds[i];
      if (!bound || state.order[i] != 0) continue;
      const std::string& digits = (*bound).*part;
      state.order[i] = std::clamp(digit - (state.digits < std::ssize(digits) ? digits[state.digits] : '0'), -1, 1);
    }
    state.remainder = (state.remainder * 10 + (digit - '0')) % step_;
    ++state.digits;
    return state;
  }

  // Of two whole parts the longer is the larger.
  State end_whole(State state) const {
    for (size_t i = 0; i < 2; ++i) {
      const std::optional<Decimal>& bound = sides_[state.negative].bounds[i];
      const auto excess = static_cast<int>(bound ? state.digits - std::ssize(bound->whole) : 0);
      if (excess != 0) state.order[i] = std::clamp(excess, -1, 1);
    }
    state.part = Part::fraction;
    state.digits = 0;
    return state;
  }

  State follow(State state, char symbol) const {
    const bool is_digit = symbol >= '0' && symbol <= '9';
    if (state.part == Part::start) {
      if (symbol == '-') return {Part::whole, true};
      state.part = Part::whole;
    }
    if (state.part == Part::exponent_sign) {
      state.part = Part::exponent;
      if (symbol == '+' || symbol == '-') return state;
    }
    if (state.part == Part::exponent) {
      return is_digit && state.digits < kExponentDigits ? State{.part = state.part, .digits = state.digits + 1}
                                                        : State{};
    }
    if (is_digit && state.part == Part::whole && state.digits < whole_digits_) {
      if (state.digits == 0 && symbol == '0') state.part = Part::zero;
      return add_digit(state, symbol, &Decimal::whole);
    }
    if (is_digit && state.part == Part::fraction && state.digits < fraction_digits_) {
      return add_digit(state, symbol, &Decimal::fraction);
    }
    if (state.digits == 0) return {};
    if (symbol == '.' && state.part != Part::fraction) return end_whole(state);
    return (symbol == 'e' || symbol == 'E') && has_exponent_ ? State{Part::exponent_sign} : State{};
  }

  bool accepts(State state) const {
    const Magnitudes& side = sides_[state.negative];
    if (state.digits == 0 || !side.possible) return false;
    if (state.part == Part::exponent) return true;
    if (state.part != Part::fraction) state = end_whole(state);
    for (size_t i = 0; i < 2; ++i) {
      const std::optional<Decimal>& bound = side.bounds[i];
      if (!bound) continue;
      const int order = state.order[i] == 0 && state.digits < std::ssize(bound->fraction) ? -1 : state.order[i];
      if (order == (i == 0 ? -1 : 1) || (order == 0 && bound->exclusive)) return false;
    }
    for (int place = state.digits; place < step_places_; ++place) state.remainder = state.remainder * 10 % step_;
    return state.remainder == 0;
  }

  std::array<Magnitudes, 2> sides_;  // Positive and negative.
  int whole_digits_ = kWholeDigits;
  int fraction_digits_ = kFractionDigits;
  bool has_exponent_ = false;
  int step_ = 1;  // In units of the last of `step_places_` decimal places.
  int step_places_ = 0;
};

}  // namespace

bool NumberRange::contains(long double value) const {
  if (low && (low->exclusive ? value <= low->value : value < low->value)) return false;
  if (high && (high->exclusive ? value >= high->value : value > high->value)) return false;
  return (!integers_only || value == std::floor(value)) && (!multiple_of || std::fmod(value, *multiple_of) == 0);
}

Dfa compile_number_range(const NumberRange& range, Effort& effort) { return NumberCompiler(range).compile(effort); }

}  // namespace millrace::grammar
