#include "ask/cuts.h"

#include <algorithm>

namespace millrace {
namespace {

enum class Break { none, word, line, sentence, paragraph };

bool is_blank(char letter) { return letter == ' ' || letter == '\t' || letter == '\n' || letter == '\r'; }

bool ends_with_any(std::string_view text, std::initializer_list<std::string_view> marks) {
  return std::ranges::any_of(marks, [&](std::string_view mark) { return text.ends_with(mark); });
}

bool ends_sentence(std::string_view text) {
  while (ends_with_any(text, {"\"", "'", ")", "]", "”", "’", "»"}))
    text.remove_suffix(text.back() == '\xBB' ? 2 : text.back() & 0x80 ? 3 : 1);
  if (ends_with_any(text, {"Mr.", "Mrs.", "Ms.", "Dr.", "St.", "Prof.", " e.g.", " i.e.", " vs."})) return false;
  const size_t size = text.size();
  const bool is_initial =
      size > 2 && text.back() == '.' && text[size - 3] == ' ' && text[size - 2] >= 'A' && text[size - 2] <= 'Z';
  return !is_initial && ends_with_any(text, {".", "!", "?", "…", "।", "؟", "。", "！", "？"});
}

// What ends just before `at`. White space belongs to the part before it.
Break break_at(std::string_view text, size_t at) {
  if (is_blank(text[at])) return Break::none;
  size_t end = at;
  while (end > 0 && is_blank(text[end - 1])) --end;
  const std::string_view before = text.substr(0, end);
  if (end == at) return ends_with_any(before, {"。", "！", "？"}) ? Break::sentence : Break::none;
  const auto lines = std::ranges::count(text.substr(end, at - end), '\n');
  if (lines > 1) return Break::paragraph;
  const bool goes_on = text[at] >= 'a' && text[at] <= 'z';
  if (ends_sentence(before) && !goes_on) return Break::sentence;
  return lines > 0 ? Break::line : Break::word;
}

size_t best_cut(std::string_view text, size_t room) {
  size_t last[5] = {};  // Of each kind.
  for (size_t at = 1; at <= room; ++at) last[static_cast<int>(break_at(text, at))] = at;
  const auto of = [&](Break kind) { return last[static_cast<int>(kind)]; };
  if (of(Break::paragraph) > room / 2) return of(Break::paragraph);
  // However little it leaves in this part, a sentence that can be whole in the next one is not cut.
  for (const size_t at : {std::max(of(Break::paragraph), of(Break::sentence)), of(Break::line), of(Break::word)}) {
    if (at > 0) return at;
  }
  return room;
}

}  // namespace

size_t longest_fitting_start(std::string_view text, size_t guess, const Fits& fits) {
  const auto whole_characters = [&](size_t bytes) {
    while (bytes > 0 && bytes < text.size() && (text[bytes] & 0xC0) == 0x80) --bytes;
    return bytes;
  };
  const auto start_fits = [&](size_t bytes) { return fits(text.substr(0, whole_characters(bytes))); };
  size_t low = 0;
  size_t high = std::min(text.size(), guess);
  while (start_fits(high)) {
    if (high == text.size()) return high;
    high = std::min(text.size(), 2 * (low = high));
  }
  while (high - low > 1) {
    const size_t middle = (low + high) / 2;
    (start_fits(middle) ? low : high) = middle;
  }
  return whole_characters(low);
}

std::vector<uint32_t> find_cuts(std::string_view text, size_t guess, const Fits& fits) {
  std::vector<uint32_t> starts;
  for (size_t start = 0;;) {
    const std::string_view rest = text.substr(start);
    size_t size = longest_fitting_start(rest, guess, fits);
    if (size == rest.size()) return starts;
    // A shorter text can have more tokens.
    while (size > 0 && !fits(rest.substr(0, size = best_cut(rest, size)))) {
      size = longest_fitting_start(rest.substr(0, size), guess, fits);
    }
    if (size == 0) return {};
    starts.push_back(static_cast<uint32_t>(start += size));
  }
}

}  // namespace millrace
