// A deterministic automaton over characters, for the inside of a string or for a number.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

namespace millrace::grammar {

inline constexpr uint32_t kUnbounded = std::numeric_limits<uint32_t>::max();
inline constexpr char32_t kCodeLimit = 0x110000;

// Bounds the time and memory that compiling one schema may take.
class Effort {
 public:
  explicit Effort(size_t most = 20'000'000) : most_(most) {}

  void spend(size_t steps);
  size_t spent() const { return spent_; }

 private:
  size_t most_;
  size_t spent_ = 0;
};

// Starts in state 0.
struct Dfa {
  // Characters lie in intervals, and intervals that behave alike share a column.
  std::vector<char32_t> interval_starts = {0};  // Ascending.
  std::vector<uint32_t> interval_columns = {0};
  size_t columns = 1;
  std::vector<uint32_t> targets;  // [states, columns]
  std::vector<bool> accepts;      // [states]

  // [least + 1, states]: the fewest characters that lead to an accepting state, given that there must be `least`.
  std::vector<uint32_t> distances;
  uint32_t longest_distance = 0;

  size_t interval_of(char32_t code) const;
  uint32_t follow_interval(uint32_t state, size_t interval) const {
    return targets[state * columns + interval_columns[interval]];
  }
  uint32_t follow(uint32_t state, char32_t code) const { return follow_interval(state, interval_of(code)); }

  // Fills `distances`, for `can_finish` with up to this `least`.
  void measure(uint32_t least, Effort& effort);

  // Whether some `least` to `most` characters lead from `state` to an accepting one.
  bool can_finish(uint32_t state, uint32_t least, uint32_t most) const {
    const uint32_t distance = distances[least * accepts.size() + state];
    return distance != kUnbounded && distance <= most;
  }
};

}  // namespace millrace::grammar
