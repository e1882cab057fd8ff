// Progress on standard error, and sizes and durations as people write them.
#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

namespace millrace {

std::string format_bytes(uint64_t bytes);     // "512 B", "13.5 GiB"
std::string format_count(int64_t count);      // "1,234,567"
std::string format_duration(double seconds);  // "0.4s", "42s", "3m 05s", "2h 07m", "3d 04h"

// "24GiB", "1.5 GB", "4096". KB, MB, GB and TB are powers of 1,000; KiB or K and so on are powers of 1,024.
std::optional<uint64_t> parse_bytes(std::string_view text);
// Seconds, from "250ms", "30s", "1h30m", "2d", or a bare number of seconds.
std::optional<double> parse_duration(std::string_view text);

// On a terminal, a bar that redraws itself; in a log, a plain line every ten seconds. Both give the rate and the time
// left. Work that ends before the first drawing prints nothing. Every member may be called from any thread.
class Progress {
 public:
  // `unit` is a plural, as in "rows"; "bytes" are shown as sizes. A `total` of 0 is unknown. What is `already_done`
  // counts towards the total and not towards the rate.
  Progress(std::string label, int64_t total, std::string unit, int64_t already_done = 0);
  ~Progress();  // Takes the bar off the screen.

  void advance(int64_t amount = 1);
  void set_done(int64_t done);
  void set_total(int64_t total);
  void set_note(std::string note);  // Shown last, as in "1,204 tokens/s".
  // Replaces the estimate from the mean rate, for a caller that knows that its units differ in cost.
  void set_seconds_left(double seconds);

  // The line as it stands after `seconds` of work, without the label and the bar.
  std::string describe(double seconds) const;

 private:
  using Clock = std::chrono::steady_clock;

  void draw_if_due();

  mutable std::recursive_mutex mutex_;
  std::string label_;
  std::string unit_;
  std::string note_;
  int64_t total_;
  int64_t first_;
  int64_t done_;
  std::optional<double> seconds_left_;
  bool on_terminal_;
  bool drawn_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_draw_ = start_;
};

}  // namespace millrace
