#include "text/split_pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <string>

#include "base/error.h"

namespace millrace {
namespace {

// Tokenizers' patterns are written for Oniguruma, whose \s is Unicode's White_Space. PCRE2's also has U+180E.
std::string with_unicode_spaces(std::string_view pattern) {
  std::string result;
  for (size_t i = 0; i < pattern.size(); ++i) {
    result += pattern[i];
    if (pattern[i] != '\\' || i + 1 == pattern.size()) continue;
    const char escaped = pattern[++i];
    result += escaped == 's' ? "p{White_Space}" : escaped == 'S' ? "P{White_Space}" : std::string(1, escaped);
  }
  return result;
}

std::string pcre2_message(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

struct MatchScratch {
  MatchScratch() { MILLRACE_CHECK(data != nullptr && context != nullptr); }

  std::shared_ptr<pcre2_match_data> data{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  std::shared_ptr<pcre2_match_context> context{pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

}  // namespace

SplitPattern::SplitPattern(std::string_view pattern) {
  const std::string source = with_unicode_spaces(pattern);
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &offset, nullptr),
      pcre2_code_free);
  if (!code_) fail("the tokenizer's pattern {} is not valid: {}", pattern, pcre2_message(error));
  // Where executable memory is forbidden, PCRE2's interpreter finds the same matches.
  is_machine_code_ = pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE) == 0;
}

SplitPattern::Match SplitPattern::find(std::string_view text, size_t position) const {
  thread_local const MatchScratch scratch;
  // A run of millions of spaces takes linear time and must pass. A pattern that backtracks without end must not.
  const size_t limit = 10'000'000 + 32 * (text.size() - position);
  pcre2_set_match_limit(scratch.context.get(), std::min<size_t>(limit, std::numeric_limits<int32_t>::max()));
  const auto match = is_machine_code_ ? pcre2_jit_match : pcre2_match;
  const int result = match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), position,
                           PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, scratch.data.get(), scratch.context.get());
  if (result == PCRE2_ERROR_NOMATCH) return {text.size(), text.size()};
  if (result < 0) fail_request("", "the tokenizer's pattern cannot split this text: {}", pcre2_message(result));
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(scratch.data.get());
  return {bounds[0], bounds[1]};
}

}  // namespace millrace
