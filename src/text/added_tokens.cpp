#include "text/added_tokens.h"

#include "text/unicode.h"

namespace millrace {

void AddedTokenFinder::add(const AddedToken& token) {
  if (token.text.empty()) return;
  uint32_t node = 0;
  for (const char byte : token.text) {
    const auto [entry, is_new] = edges_.try_emplace(edge(node, byte), static_cast<uint32_t>(token_at_.size()));
    if (is_new) token_at_.push_back(-1);
    node = entry->second;
  }
  token_at_[node] = static_cast<int>(tokens_.size());
  tokens_.push_back(token);
  is_first_byte_[static_cast<uint8_t>(token.text[0])] = true;
}

void AddedTokenFinder::split(std::string_view text, const std::function<bool(size_t, size_t)>& allows_control,
                             const std::function<void(size_t, size_t)>& on_text, std::vector<Token>& tokens) const {
  size_t done = 0;
  for (size_t begin = tokens_.empty() ? text.size() : 0; begin < text.size(); ++begin) {
    if (!is_first_byte_[static_cast<uint8_t>(text[begin])]) continue;
    const AddedToken* longest = nullptr;
    uint32_t node = 0;
    for (size_t end = begin + 1; end <= text.size(); ++end) {
      const auto next = edges_.find(edge(node, text[end - 1]));
      if (next == edges_.end()) break;
      node = next->second;
      if (token_at_[node] < 0) continue;
      const AddedToken& token = tokens_[token_at_[node]];
      if (!token.control || allows_control(begin, end)) longest = &token;
    }
    if (longest == nullptr) continue;

    const size_t text_end = longest->strip_left ? unicode::skip_white_space_back(text, begin, done) : begin;
    if (text_end > done) on_text(done, text_end);
    tokens.push_back(longest->id);
    done = begin + longest->text.size();
    if (longest->strip_right) done = unicode::skip_white_space(text, done);
    begin = done - 1;
  }
  if (done < text.size()) on_text(done, text.size());
}

}  // namespace millrace
