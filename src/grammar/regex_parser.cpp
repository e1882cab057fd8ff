#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>
#include <mutex>
#include <string>

#include "base/error.h"
#include "base/names.h"
#include "grammar/category_names.h"
#include "grammar/regex.h"
#include "text/split_pattern.h"
#include "text/unicode.h"

namespace millrace::grammar {
namespace {

constexpr int kMaxGroupDepth = 64;
constexpr size_t kMaxPatternBytes = 16384;

CodeSet united(CodeSet set, const CodeSet& more) {
  set.insert(set.end(), more.begin(), more.end());
  std::ranges::sort(set);
  CodeSet merged;
  for (const auto& range : set) {
    if (merged.empty() || merged.back().second < range.first) merged.push_back(range);
    merged.back().second = std::max(merged.back().second, range.second);
  }
  return merged;
}

CodeSet complement(const CodeSet& set) {
  CodeSet rest;
  char32_t from = 0;
  for (const auto& [begin, end] : set) {
    if (begin > from) rest.emplace_back(from, begin);
    from = end;
  }
  if (from < kCodeLimit) rest.emplace_back(from, kCodeLimit);
  return rest;
}

CodeSet just(char32_t code) { return {{code, code + 1}}; }

// The members of a class such as \p{L}, taken from PCRE2's tables by running it over all characters.
CodeSet unicode_class(const std::string& members) {
  static std::mutex mutex;
  static std::map<std::string, CodeSet> known;
  const std::lock_guard lock(mutex);
  if (const auto entry = known.find(members); entry != known.end()) return entry->second;
  const SplitPattern pattern("[" + members + "]+");
  std::string all;
  for (char32_t code = 0; code < kCodeLimit; code = code == 0xD7FF ? 0xE000 : code + 1) unicode::append(all, code);
  CodeSet set;
  for (auto run = pattern.find(all, 0); run.begin < run.end; run = pattern.find(all, run.end)) {
    set.emplace_back(unicode::decode(all, run.begin).code,
                     unicode::decode(all, unicode::previous(all, run.end)).code + 1);
  }
  return known[members] = std::move(set);
}

// \d, \w or \s: what every validator counts in, or what any does.
CodeSet shorthand(char letter, bool widest) {
  if (letter == 'd') return widest ? unicode_class(R"(\p{Nd})") : CodeSet{{'0', '9' + 1}};
  if (letter == 's')
    return widest ? unicode_class(R"(\s\x1C-\x1F\x{FEFF})") : CodeSet{{'\t', '\r' + 1}, {' ', ' ' + 1}};
  return widest ? unicode_class(R"(\p{Alphabetic}\p{N}\p{M}\p{Pc}\p{Join_Control})")
                : CodeSet{{'0', '9' + 1}, {'A', 'Z' + 1}, {'_', '_' + 1}, {'a', 'z' + 1}};
}

// With the other case of each letter, in the Latin, Greek and Cyrillic alphabets.
CodeSet in_either_case(CodeSet set) {
  static const auto kPairs = [] {
    std::vector<std::pair<char32_t, char32_t>> pairs;
    for (char32_t code = 'A'; code < 0x530; ++code) {
      std::string letter;
      unicode::append(letter, code);
      const std::u32string folded = fold_case(letter);
      if (folded.size() == 1 && folded[0] != code && (code < 0x80) == (folded[0] < 0x80))
        pairs.emplace_back(code, folded[0]);
    }
    return pairs;
  }();
  CodeSet more;
  for (const auto& [upper, lower] : kPairs) {
    if (holds(set, upper)) more.emplace_back(lower, lower + 1);
    if (holds(set, lower)) more.emplace_back(upper, upper + 1);
  }
  return united(std::move(set), more);
}

Regex character_before(const CodeSet& set, bool is_wanted) {
  if (is_wanted) return {.kind = Regex::behind, .set = set};
  return {Regex::choice, {{Regex::text_start}, character_before(complement(set), true)}};
}

// \b, or \B.
Regex word_edge(bool is_wanted, bool negated) {
  const auto sides = [&](bool word_before, bool word_after) {
    const Regex after{.kind = Regex::character, .set = shorthand('w', word_after == negated)};
    return Regex{Regex::sequence,
                 {character_before(shorthand('w', word_before == negated), word_before),
                  {word_after ? Regex::ahead : Regex::not_ahead, {after}}}};
  };
  return {Regex::choice, {sides(true, !is_wanted), sides(false, is_wanted)}};
}

// `negated` is true where matching more makes the whole expression match less.
class RegexParser {
 public:
  explicit RegexParser(std::string_view source) : rest_(source) {}

  Regex parse(bool negated) {
    Regex regex = parse_choice(0, negated);
    if (!rest_.empty()) fail("the expression has a ) too many");
    return regex;
  }

 private:
  bool accept(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  char32_t take() {
    if (rest_.empty()) fail("the expression is cut short: a bracket or an escape is still open");
    const unicode::Decoded character = unicode::decode(rest_, 0);
    rest_.remove_prefix(character.size);
    return character.code;
  }

  Regex parse_choice(int depth, bool negated) {
    if (depth > kMaxGroupDepth) fail("groups nest deeper than the limit of {} levels", kMaxGroupDepth);
    Regex choice{Regex::choice};
    do {
      Regex& sequence = choice.parts.emplace_back();
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
        sequence.parts.push_back(parse_repeat(parse_atom(depth, negated)));
      }
    } while (accept("|"));
    return choice;
  }

  Regex parse_repeat(Regex atom) {
    Regex repeat{.kind = Regex::repeat, .most = kUnbounded};
    if (accept("+")) {
      repeat.least = 1;
    } else if (accept("?")) {
      repeat.most = 1;
    } else if (!accept("*") && !parse_counts(repeat)) {
      return atom;
    }
    accept("?");  // A lazy repeat matches the same texts.
    repeat.parts.push_back(std::move(atom));
    return repeat;
  }

  // A brace that opens no count is an ordinary character.
  bool parse_counts(Regex& repeat) {
    const size_t end = rest_.find_first_not_of("0123456789,", 1);
    if (!rest_.starts_with('{') || end == 1 || end == std::string_view::npos || rest_[end] != '}') return false;
    const std::string_view counts = rest_.substr(1, end - 1);
    const auto read = [](std::string_view digits) {
      uint32_t count = 0;
      const auto [stop, error] = std::from_chars(digits.data(), digits.data() + digits.size(), count);
      if (error != std::errc() || stop != digits.data() + digits.size())
        fail("a count is not {{n}}, {{n,}} or {{n,m}}");
      return count;
    };
    const size_t comma = counts.find(',');
    repeat.least = read(counts.substr(0, comma));
    if (comma != counts.size() - 1) repeat.most = read(counts.substr(comma + 1));  // With no comma, all of it again.
    if (repeat.least > repeat.most) fail("a count's bounds are in the wrong order");
    rest_.remove_prefix(end + 1);
    return true;
  }

  Regex parse_atom(int depth, bool negated) {
    if (accept("(")) return parse_group(depth, negated);
    if (accept("\\b")) return word_edge(true, negated);
    if (accept("\\B")) return word_edge(false, negated);
    if (accept("^") || accept("\\A")) return {Regex::text_start};
    if (negated && accept("$")) {  // Python's also matches before a last line break.
      const Regex line_break{
          .kind = Regex::repeat, .parts = {{.kind = Regex::character, .set = just('\n')}}, .most = 1};
      return {Regex::ahead, {{Regex::sequence, {line_break, {Regex::text_end}}}}};
    }
    if (accept("$") || accept("\\Z") || accept("\\z")) return {Regex::text_end};
    Regex counts;
    if (accept("*") || accept("+") || accept("?") || parse_counts(counts)) fail("a repeat has nothing to repeat");
    if (accept("[")) return {.kind = Regex::character, .set = parse_class(negated)};
    if (!accept(".")) return {.kind = Regex::character, .set = cased(parse_member(negated))};
    if (flags_.dot_is_any) return {.kind = Regex::character, .set = complement({})};
    const CodeSet line_ends = negated ? just('\n') : CodeSet{{'\n', '\n' + 1}, {'\r', '\r' + 1}, {0x2028, 0x202A}};
    return {.kind = Regex::character, .set = complement(line_ends)};
  }

  CodeSet cased(CodeSet set) const { return flags_.ignores_case ? in_either_case(std::move(set)) : set; }

  Regex parse_group(int depth, bool negated) {
    if (accept("?<=")) return parse_behind(true, depth, negated);
    if (accept("?<!")) return parse_behind(false, depth, !negated);
    Regex group{accept("?=") ? Regex::ahead : accept("?!") ? Regex::not_ahead : Regex::sequence};
    const Flags outer = flags_;
    if (group.kind == Regex::sequence && (accept("?<") || accept("?P<"))) {
      while (take() != '>') continue;
    } else if (group.kind == Regex::sequence && accept("?")) {
      while (!accept(":")) {
        if (accept(")")) return group;  // These flags hold for the rest of the group around.
        const char32_t flag = take();
        if (flag != 'i' && flag != 's') fail("of the flags and special groups, only (?i) and (?s) are supported");
        (flag == 'i' ? flags_.ignores_case : flags_.dot_is_any) = true;
      }
    }
    group.parts.push_back(parse_choice(depth + 1, negated != (group.kind == Regex::not_ahead)));
    take();
    flags_ = outer;
    return group;
  }

  Regex parse_behind(bool is_wanted, int depth, bool negated) {
    const Regex atom = rest_.starts_with('(') ? Regex{} : parse_atom(depth + 1, negated);
    if (atom.kind != Regex::character || !accept(")"))
      fail("a look-behind of more than one character is not supported");
    return character_before(atom.set, is_wanted);
  }

  CodeSet parse_class(bool negated) {
    const bool inverted = accept("^");
    if (rest_.starts_with(']')) fail("a class begins with ]; write \\]");
    CodeSet set;
    while (!accept("]")) {
      if (rest_.starts_with("[:")) fail("classes such as [:alpha:] are not supported");
      CodeSet member = parse_member(negated != inverted);
      if (!rest_.starts_with("-]") && accept("-")) {
        const CodeSet last = parse_member(false);
        const auto is_single = [](const CodeSet& end) { return end.size() == 1 && end[0].second == end[0].first + 1; };
        if (!is_single(member) || !is_single(last) || last < member) fail("a class has a malformed range");
        member[0].second = last[0].second;
      }
      set = united(std::move(set), member);
    }
    return inverted ? complement(cased(set)) : cased(set);
  }

  // A character, or an escape that stands for one or several.
  CodeSet parse_member(bool negated) {
    if (!accept("\\")) return just(take());
    const char32_t code = take();
    if (code > 0x7F || std::isalnum(static_cast<int>(code)) == 0) return just(code);
    const auto letter = static_cast<char>(code);
    const auto lower = static_cast<char>(std::tolower(letter));
    if (lower == 'd' || lower == 'w' || lower == 's' || lower == 'p') {
      const CodeSet set = lower == 'p' ? parse_property() : shorthand(lower, negated == (letter == lower));
      return letter == lower ? set : complement(set);
    }
    if (letter == 'x' || letter == 'u') return just(parse_hex(letter == 'x' ? 2 : 4));
    const size_t index = std::string_view("tnvfr").find(letter);
    if (index == std::string_view::npos) fail("the escape \\{} is not supported", letter);
    return just('\t' + static_cast<char32_t>(index));
  }

  CodeSet parse_property() {
    const size_t end = rest_.find_first_not_of("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_=", 1);
    if (!rest_.starts_with('{') || end == std::string_view::npos || rest_[end] != '}') fail("expected \\p{{Name}}");
    const std::string property = "\\p" + std::string(rest_.substr(0, end + 1));
    rest_.remove_prefix(end + 1);
    // PCRE2 ignores case and underscores. With those gone there are only so many classes, and each is worked out once.
    std::string plain = with_short_categories(property);
    std::erase(plain, '_');
    for (char& letter : plain) letter = static_cast<char>(std::tolower(letter));
    try {
      return unicode_class(plain);
    } catch (const Error&) {
      fail("the property {} is not known", property);
    }
  }

  char32_t parse_hex(size_t count) {
    uint32_t code = 0;
    const std::string_view digits = rest_.substr(0, count);
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, 16).ptr;
    if (digits.size() < count || end != digits.data() + digits.size()) {
      fail("an escape needs {} hexadecimal digits", count);
    }
    rest_.remove_prefix(count);
    return code;
  }

  struct Flags {
    bool ignores_case = false;
    bool dot_is_any = false;
  };

  std::string_view rest_;
  Flags flags_;
};

}  // namespace

bool holds(const CodeSet& set, char32_t code) {
  const auto range = std::ranges::upper_bound(set, code, {}, &CodeSet::value_type::second);
  return range != set.end() && range->first <= code;
}

void require_pattern_size(std::string_view source) {
  if (source.size() > kMaxPatternBytes) fail("the expression is longer than the limit of {} bytes", kMaxPatternBytes);
}

Regex parse_regex(std::string_view source) {
  require_pattern_size(source);
  return RegexParser(source).parse(/*negated=*/false);
}

Regex any_text_without(std::string_view source) {
  const Regex any_text{
      .kind = Regex::repeat, .parts = {{.kind = Regex::character, .set = complement({})}}, .most = kUnbounded};
  const Regex search{Regex::sequence, {any_text, RegexParser(source).parse(/*negated=*/true)}};
  return {Regex::sequence, {{Regex::text_start}, {Regex::not_ahead, {search}}}};
}

Regex any_text_except(const std::vector<std::string_view>& texts) {
  Regex choice{Regex::choice};
  for (const std::string_view text : texts) {
    Regex& sequence = choice.parts.emplace_back();
    for (size_t position = 0; position < text.size(); position += unicode::decode(text, position).size) {
      sequence.parts.push_back({.kind = Regex::character, .set = just(unicode::decode(text, position).code)});
    }
    sequence.parts.push_back({Regex::text_end});
  }
  return {Regex::sequence, {{Regex::text_start}, {Regex::not_ahead, {std::move(choice)}}}};
}

}  // namespace millrace::grammar
