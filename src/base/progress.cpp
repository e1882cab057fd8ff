#include "base/progress.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <utility>

namespace millrace {
namespace {

struct NamedScale {
  std::string_view name;
  double scale;
};

// Takes a non-negative number and the unit after it off the front of `text`.
std::optional<double> take_quantity(std::string_view& text, std::span<const NamedScale> units) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, std::chars_format::fixed);
  if (error != std::errc() || !std::isfinite(number) || number < 0) return std::nullopt;
  text.remove_prefix(end - text.data());
  std::string unit;
  for (; !text.empty() && (text[0] == ' ' || std::isalpha(static_cast<unsigned char>(text[0])) != 0);
       text.remove_prefix(1)) {
    if (text[0] != ' ') unit += static_cast<char>(std::tolower(text[0]));
  }
  const auto found = std::ranges::find(units, unit, &NamedScale::name);
  if (found == units.end()) return std::nullopt;
  return number * found->scale;
}

bool can_redraw_stderr() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (terminal == nullptr || std::string_view(terminal) != "dumb");
}

size_t stderr_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

std::string format_bytes(uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB"};
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1023.95 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return fmt::format("{:.1f} {}", value, kUnits[unit]);
}

std::string format_count(int64_t count) {
  std::string text = std::to_string(count);
  const size_t sign = count < 0 ? 1 : 0;
  for (size_t end = text.size(); end > sign + 3; end -= 3) text.insert(end - 3, ",");
  return text;
}

std::string format_duration(double seconds) {
  if (!(seconds < 1e12)) return "unknown";
  if (seconds < 9.95) return fmt::format("{:.1f}s", std::max(seconds, 0.0));
  const int64_t whole = std::llround(seconds);
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m {:02}s", whole / 60, whole % 60);
  if (whole < 86400) return fmt::format("{}h {:02}m", whole / 3600, whole / 60 % 60);
  return fmt::format("{}d {:02}h", whole / 86400, whole / 3600 % 24);
}

std::optional<uint64_t> parse_bytes(std::string_view text) {
  static constexpr NamedScale kUnits[] = {
      {"", 1},         {"b", 1},      {"kb", 1e3},     {"mb", 1e6},     {"gb", 1e9},   {"tb", 1e12},    {"k", 0x1p10},
      {"kib", 0x1p10}, {"m", 0x1p20}, {"mib", 0x1p20}, {"gib", 0x1p30}, {"g", 0x1p30}, {"tib", 0x1p40}, {"t", 0x1p40}};
  const std::optional<double> bytes = take_quantity(text, kUnits);
  if (!bytes || !text.empty() || *bytes >= 0x1p63) return std::nullopt;
  return static_cast<uint64_t>(std::llround(*bytes));
}

std::optional<double> parse_duration(std::string_view text) {
  static constexpr NamedScale kUnits[] = {{"", 1},     {"ms", 1e-3}, {"s", 1},    {"m", 60},
                                          {"min", 60}, {"h", 3600},  {"d", 86400}};
  // Only a number that stands alone may go without a unit: "1h30" could mean minutes or seconds.
  const bool bare = text.find_first_not_of("0123456789.") == std::string_view::npos;
  double seconds = 0;
  do {
    const std::optional<double> part = take_quantity(text, std::span(kUnits).subspan(bare ? 0 : 1));
    if (!part || (bare && !text.empty())) return std::nullopt;
    seconds += *part;
  } while (!text.empty());
  return seconds;
}

Progress::Progress(std::string label, int64_t total, std::string unit, int64_t already_done)
    : label_(std::move(label)),
      unit_(std::move(unit)),
      total_(total),
      first_(already_done),
      done_(already_done),
      on_terminal_(can_redraw_stderr()) {}

Progress::~Progress() {
  if (drawn_ && on_terminal_) std::fputs("\r\x1b[K", stderr);
}

void Progress::advance(int64_t amount) {
  const std::lock_guard lock(mutex_);
  done_ += amount;
  draw_if_due();
}

void Progress::set_done(int64_t done) {
  const std::lock_guard lock(mutex_);
  done_ = done;
  draw_if_due();
}

void Progress::set_total(int64_t total) {
  const std::lock_guard lock(mutex_);
  total_ = total;
}

void Progress::set_note(std::string note) {
  const std::lock_guard lock(mutex_);
  note_ = std::move(note);
}

void Progress::set_seconds_left(double seconds) {
  const std::lock_guard lock(mutex_);
  seconds_left_ = seconds;
}

std::string Progress::describe(double seconds) const {
  const std::lock_guard lock(mutex_);
  const bool sizes = unit_ == "bytes";
  const auto show = [sizes](int64_t amount) { return sizes ? format_bytes(amount) : format_count(amount); };
  std::string line = show(done_);
  if (total_ > 0) line += "/" + show(total_);
  if (!sizes) line += " " + unit_;
  if (total_ > 0) line += fmt::format(" ({}%)", std::min(done_, total_) * 100 / total_);

  const double rate = seconds > 0 ? static_cast<double>(done_ - first_) / seconds : 0;
  std::optional<double> left = seconds_left_;
  if (rate > 0) {
    line += ", " + (sizes || rate >= 100 ? show(std::llround(rate)) : fmt::format("{:.3g}", rate)) + "/s";
    if (!left && total_ > done_) left = static_cast<double>(total_ - done_) / rate;
  }
  if (left) line += ", " + format_duration(*left) + " left";
  if (!note_.empty()) line += ", " + note_;
  return line;
}

void Progress::draw_if_due() {
  const Clock::time_point now = Clock::now();
  if (now - last_draw_ < std::chrono::milliseconds(on_terminal_ ? 200 : 10'000)) return;
  last_draw_ = now;
  drawn_ = true;
  const std::string figures = describe(std::chrono::duration<double>(now - start_).count());
  std::string line = fmt::format("{}: {}", label_, figures);
  if (!on_terminal_) {
    std::fputs((line + "\n").c_str(), stderr);
    return;
  }
  // A line that wraps cannot be drawn over, so the bar goes first and then the line's end.
  constexpr int64_t kBarWidth = 20;
  const size_t columns = stderr_columns();
  if (total_ > 0 && line.size() + kBarWidth + 2 < columns) {
    const std::string filled(std::clamp<int64_t>(done_ * kBarWidth / total_, 0, kBarWidth), '=');
    line = fmt::format("{} [{:{}}] {}", label_, filled, kBarWidth, figures);
  }
  std::fputs(fmt::format("\r{:.{}}\x1b[K", line, columns - 1).c_str(), stderr);
}

}  // namespace millrace
