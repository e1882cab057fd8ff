#include "text/normalizer.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "text/split_pattern.h"
#include "text/unicode.h"

namespace millrace {
namespace {

// A tokenizer's files are not trusted, and each step can multiply a text's size.
constexpr size_t kMostNormalizerSteps = 32;
constexpr size_t kMostGrowth = 64;

bool is_ideograph(char32_t code) {
  // The tokenizers library's ranges, which leave out the start of extension E.
  constexpr std::array<std::pair<char32_t, char32_t>, 7> kRanges = {{{0x4E00, 0x9FFF},
                                                                     {0x3400, 0x4DBF},
                                                                     {0xF900, 0xFAFF},
                                                                     {0x20000, 0x2A6DF},
                                                                     {0x2A700, 0x2B81F},
                                                                     {0x2B920, 0x2CEAF},
                                                                     {0x2F800, 0x2FA1F}}};
  return code >= 0x3400 &&
         std::ranges::any_of(kRanges, [&](const auto& range) { return code >= range.first && code <= range.second; });
}

template <typename OnCharacter>
void for_each_character(std::string_view text, OnCharacter on_character) {
  for (size_t position = 0; position < text.size();) {
    const unicode::Decoded character = unicode::decode(text, position);
    on_character(character.code);
    position += character.size;
  }
}

// Copies a text that is all printable ASCII, as most are, for a step that would change none of that.
Normalizer::Step sparing_ascii(Normalizer::Step step) {
  return [step = std::move(step)](std::string_view text, std::string& out) {
    if (!std::ranges::all_of(text, [](char letter) { return letter >= ' ' && letter <= '~'; })) return step(text, out);
    out += text;
  };
}

void clean_controls(std::string_view text, std::string& out) {
  for_each_character(text, [&](char32_t code) {
    const bool is_blank = code == '\t' || code == '\n' || code == '\r';
    if (!is_blank && (code == 0xFFFD || unicode::category(code) == unicode::Category::control)) return;
    unicode::append(out, unicode::is_white_space(code) ? ' ' : code);
  });
}

void space_ideographs(std::string_view text, std::string& out) {
  for_each_character(text, [&](char32_t code) {
    const bool is_spaced = is_ideograph(code);
    if (is_spaced) out += ' ';
    unicode::append(out, code);
    if (is_spaced) out += ' ';
  });
}

void drop_accents(std::string_view text, std::string& out) {
  for_each_character(text, [&](char32_t code) {
    if (unicode::category(code) != unicode::Category::accent) unicode::append(out, code);
  });
}

}  // namespace

void Normalizer::add(Step step) {
  if (steps_.size() == kMostNormalizerSteps) fail("the tokenizer's normalizer has over {} steps", kMostNormalizerSteps);
  steps_.push_back(std::move(step));
}

std::string_view Normalizer::apply(std::string_view text, std::string& buffer) const {
  const size_t most = kMostGrowth * text.size();
  std::string next;
  for (const Step& step : steps_) {
    next.clear();
    next.reserve(text.size());
    step(text, next);
    if (next.size() > most) fail("the tokenizer's normalizer makes this text over {} times as long", kMostGrowth);
    buffer.swap(next);
    text = buffer;
  }
  return text;
}

void add_bert_steps(const BertRules& rules, Normalizer& normalizer) {
  if (rules.cleans) normalizer.add(sparing_ascii(clean_controls));
  if (rules.spaces_ideographs) normalizer.add(sparing_ascii(space_ideographs));
  if (rules.strips_accents) normalizer.add(sparing_ascii(unicode::append_nfd));
  if (rules.strips_accents) normalizer.add(sparing_ascii(drop_accents));
  if (rules.lowers) normalizer.add(lower_case);
}

void lower_case(std::string_view text, std::string& out) {
  for_each_character(text, [&](char32_t code) { unicode::append_lower(out, code); });
}

void drop_marks(std::string_view text, std::string& out) {
  for_each_character(text, [&](char32_t code) {
    const unicode::Category category = unicode::category(code);
    if (category != unicode::Category::accent && category != unicode::Category::other_mark) unicode::append(out, code);
  });
}

Normalizer::Step trimming(bool left, bool right) {
  return [=](std::string_view text, std::string& out) {
    const size_t begin = left ? unicode::skip_white_space(text, 0) : 0;
    const size_t end = right ? unicode::skip_white_space_back(text, text.size(), begin) : text.size();
    out += text.substr(begin, end - begin);
  };
}

Normalizer::Step replacing(std::string_view pattern, std::string content) {
  if (content.size() > kMostGrowth) fail("the tokenizer's normalizer has a replacement of over {} bytes", kMostGrowth);
  return [finder = SplitPattern(pattern), content = std::move(content)](std::string_view text, std::string& out) {
    for (size_t position = 0; position < text.size();) {
      const auto [begin, end] = finder.find(text, position);
      out += text.substr(position, begin - position);
      if (end > begin) out += content;
      position = end;
    }
  };
}

}  // namespace millrace
