#include "grammar/search_pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <new>

#include "base/error.h"
#include "grammar/category_names.h"

namespace millrace::grammar {
namespace {

constexpr uint32_t kMostMatchSteps = 1'000'000;
constexpr uint32_t kMostMatchKibibytes = 64 << 10;

}  // namespace

SearchPattern::SearchPattern(std::string_view expression) {
  const std::string source = with_short_categories(expression);
  constexpr uint32_t kOptions = PCRE2_UTF | PCRE2_UCP | PCRE2_ALT_BSUX | PCRE2_DOLLAR_ENDONLY | PCRE2_NEVER_BACKSLASH_C;
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code =
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(), kOptions, &error, &offset, nullptr);
  if (code == nullptr) {
    std::array<PCRE2_UCHAR, 256> message{};
    pcre2_get_error_message(error, message.data(), message.size());
    fail("the expression is not valid: {}", reinterpret_cast<const char*>(message.data()));
  }
  code_.reset(code, pcre2_code_free);
}

bool SearchPattern::is_found_in(std::string_view text) const {
  const std::shared_ptr<pcre2_match_data> data(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const std::shared_ptr<pcre2_match_context> context(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  if (!data || !context) throw std::bad_alloc();
  pcre2_set_match_limit(context.get(), kMostMatchSteps);
  pcre2_set_heap_limit(context.get(), kMostMatchKibibytes);
  const int result = pcre2_match(static_cast<const pcre2_code*>(code_.get()),
                                 reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data()), text.size(), 0, 0,
                                 data.get(), context.get());
  if (result < PCRE2_ERROR_NOMATCH) fail("a pattern takes too long to check");
  return result != PCRE2_ERROR_NOMATCH;
}

}  // namespace millrace::grammar
