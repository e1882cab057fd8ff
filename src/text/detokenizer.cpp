#include "text/detokenizer.h"

#include <algorithm>
#include <utility>

#include "base/utf8.h"
#include "text/tokenizer.h"
#include "text/unicode.h"

namespace millrace {

Detokenizer::StopString::StopString(std::string stop) : text(std::move(stop)), fallback(text.size() + 1) {
  for (size_t length = 2; length <= text.size(); ++length) {
    advance(text[length - 1]);
    fallback[length] = static_cast<uint32_t>(matched);
  }
  matched = 0;
}

bool Detokenizer::StopString::advance(char byte) {
  while (matched == text.size() || (matched > 0 && text[matched] != byte)) matched = fallback[matched];
  if (text[matched] == byte) ++matched;
  return matched == text.size();
}

Detokenizer::Detokenizer(const Tokenizer& tokenizer, const DetokenizerOptions& options)
    : tokenizer_(&tokenizer),
      skip_special_(options.skip_special_tokens),
      strip_space_(tokenizer.strips_leading_space() && !options.continues_text) {
  for (const std::string& stop : options.stop) {
    if (!stop.empty() && is_valid_utf8(stop)) stops_.emplace_back(stop);
  }
}

bool Detokenizer::push(Token token, std::string& out, bool may_stop) {
  if (stopped_) return true;
  std::string_view bytes = tokenizer_->bytes(token);
  if (bytes.empty()) return false;
  if (skip_special_ && tokenizer_->is_special(token)) {
    if (may_stop && std::ranges::count(stops_, bytes, &StopString::text) > 0) finish(out);
    return stopped_;
  }
  if (std::exchange(strip_space_, false) && bytes.starts_with(' ')) bytes.remove_prefix(1);

  const size_t searched = held_.size();
  partial_ += bytes;
  size_t position = 0;
  while (position < partial_.size()) {
    const unicode::Decoded character = unicode::decode(partial_, position);
    if (character.status == unicode::Decoded::cut_short) break;
    const bool valid = character.status == unicode::Decoded::ok;
    held_ += valid ? std::string_view(partial_).substr(position, character.size) : unicode::kReplacement;
    position += character.size;
  }
  partial_.erase(0, position);
  return release(searched, out, may_stop);
}

bool Detokenizer::release(size_t searched, std::string& out, bool may_stop) {
  // The stop string that ends first wins, so that the result does not depend on where tokens end.
  for (size_t end = searched + 1; end <= held_.size() && !stops_.empty(); ++end) {
    size_t longest = 0;
    for (StopString& stop : stops_) {
      if (stop.advance(held_[end - 1]) && may_stop) longest = std::max(longest, stop.text.size());
    }
    if (longest == 0) continue;
    out.append(held_, 0, end - longest);
    held_.clear();
    partial_.clear();
    stopped_ = true;
    return true;
  }
  size_t pending = 0;
  for (const StopString& stop : stops_) pending = std::max(pending, stop.matched);
  out.append(held_, 0, held_.size() - pending);
  held_.erase(0, held_.size() - pending);
  return false;
}

void Detokenizer::finish(std::string& out) {
  out += held_;
  if (!partial_.empty()) out += unicode::kReplacement;
  held_.clear();
  partial_.clear();
  stopped_ = true;
}

std::string detokenize(const Tokenizer& tokenizer, std::span<const Token> tokens, const DetokenizerOptions& options) {
  Detokenizer detokenizer(tokenizer, options);
  std::string text;
  for (const Token token : tokens) detokenizer.push(token, text);
  detokenizer.finish(text);
  return text;
}

}  // namespace millrace
