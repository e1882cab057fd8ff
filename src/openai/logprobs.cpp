#include "openai/logprobs.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

#include "base/decimal.h"
#include "base/json.h"
#include "base/utf8.h"
#include "text/text_model.h"
#include "text/unicode.h"

namespace millrace {
namespace {

// JSON has no infinities; this is the number that OpenAI gives for an impossible token.
double finite_logprob(float logprob) { return std::isfinite(logprob) ? shortest_decimal(logprob) : -9999.0; }

// What the token adds to the text that the client sees.
std::string_view visible_bytes(const ResponseFormat& format, Token token) {
  if (!format.text) return {};
  const Tokenizer& tokenizer = format.text->tokenizer();
  return format.skip_special_tokens && tokenizer.is_special(token) ? std::string_view() : tokenizer.bytes(token);
}

// How much of `rest`, which is what is left of an echoed prompt, its next token stands for. The tokenizer may have
// added a BOS or a space, swallowed white space beside a control token, or dropped or normalised a character.
size_t spelled_size(const Tokenizer& tokenizer, Token token, std::string_view rest) {
  constexpr size_t kMostLostBytes = 8;
  const std::string_view bytes = tokenizer.bytes(token);
  const size_t spaces = std::min(rest.size(), rest.find_first_not_of(" \t\r\n"));
  for (const size_t start : {size_t{0}, spaces}) {
    if (rest.substr(start).starts_with(bytes)) return start + bytes.size();
    if (bytes.starts_with(' ') && rest.substr(start).starts_with(bytes.substr(1))) return start + bytes.size() - 1;
  }
  if (tokenizer.is_special(token)) return 0;
  const size_t found = rest.substr(0, spaces + kMostLostBytes + bytes.size()).find(bytes);
  if (found != std::string_view::npos) return found + bytes.size();
  size_t size = 0;
  for (size_t left = unicode::count_characters(bytes); left > 0 && size < rest.size(); --left) {
    size += std::max(first_utf8_character(rest.substr(size)).bytes, 1);
  }
  return size;
}

std::string spell_token(const ResponseFormat& format, Token token) {
  const std::string_view bytes = format.spell_tokens_as_ids ? "" : format.text->tokenizer().bytes(token);
  if (bytes.empty()) return fmt::format("token_id:{}", token);
  if (is_valid_utf8(bytes)) return std::string(bytes);
  std::string spelling = "bytes:";
  for (const char byte : bytes) spelling += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
  return spelling;
}

Json chat_entry(const ResponseFormat& format, TokenLogprob token, bool drops_space) {
  std::string_view bytes = visible_bytes(format, token.token);
  std::string spelling = spell_token(format, token.token);
  if (drops_space && bytes.starts_with(' ')) {
    bytes.remove_prefix(1);
    if (spelling.starts_with(' ')) spelling.erase(0, 1);
  }
  Json::array_t numbers;
  for (const char byte : bytes) numbers.emplace_back(static_cast<unsigned char>(byte));
  Json entry;
  entry["token"] = std::move(spelling);
  entry["logprob"] = finite_logprob(token.logprob);
  entry["bytes"] = std::move(numbers);
  return entry;
}

// The likeliest tokens and the chosen one. Where two tokens are spelled alike, the likelier stands.
Json alternatives_by_spelling(const ResponseFormat& format, const PositionLogprobs& position) {
  Json top = Json::object();
  const auto add = [&](TokenLogprob token) {
    top.emplace(spell_token(format, token.token), finite_logprob(token.logprob));
  };
  std::ranges::for_each(position.top, add);
  add(position.chosen);
  return top;
}

}  // namespace

std::string decode_prompt(const ResponseFormat& format, std::span<const Token> tokens) {
  std::string text;
  for (const Token token : tokens) text += visible_bytes(format, token);
  if (text.starts_with(' ') && format.text->tokenizer().strips_leading_space()) text.erase(0, 1);
  return text;
}

Json chat_logprobs(const ResponseFormat& format, const Event& event, bool starts_reply) {
  std::span<const PositionLogprobs> positions = event.logprobs;
  if (event.finish == FinishReason::stop && !positions.empty() &&
      std::ranges::count(format.stop_tokens, positions.back().chosen.token) > 0) {
    positions = positions.first(positions.size() - 1);
  }
  // The event's text cannot tell whether a space was taken off, since its start may still be held back.
  bool may_drop_space = starts_reply && !format.continues_text && format.text->tokenizer().strips_leading_space();
  Json::array_t content;
  for (const PositionLogprobs& position : positions) {
    const std::string_view bytes = visible_bytes(format, position.chosen.token);
    const bool drops_space = !bytes.empty() && std::exchange(may_drop_space, false) && bytes.front() == ' ';
    Json::array_t top;
    for (const TokenLogprob& token : position.top) top.push_back(chat_entry(format, token, drops_space));
    content.push_back(chat_entry(format, position.chosen, drops_space));
    content.back()["top_logprobs"] = std::move(top);
  }
  Json logprobs;
  logprobs["content"] = std::move(content);
  logprobs["refusal"] = nullptr;
  return logprobs;
}

Json completion_logprobs(const Call& call, size_t request, bool echoes, const Event& event, size_t& text_offset) {
  const ResponseFormat& format = call.format;
  Json::array_t tokens;
  Json::array_t values;
  Json::array_t alternatives;
  Json::array_t offsets;
  const auto add = [&](Token token, const PositionLogprobs* position, std::string_view shown) {
    tokens.emplace_back(spell_token(format, token));
    values.push_back(position != nullptr ? Json(finite_logprob(position->chosen.logprob)) : Json());
    alternatives.push_back(position != nullptr ? alternatives_by_spelling(format, *position) : Json());
    offsets.emplace_back(text_offset);
    text_offset += unicode::count_characters(shown);
  };
  if (echoes) {
    std::string_view rest = call.prompt_texts[request];
    const auto add_echoed = [&](Token token, const PositionLogprobs* position) {
      const size_t size = format.text ? spelled_size(format.text->tokenizer(), token, rest) : 0;
      add(token, position, rest.substr(0, size));
      rest.remove_prefix(size);
    };
    add_echoed(call.requests[request].prompt.front(), nullptr);  // Nothing predicts the first token.
    for (const PositionLogprobs& position : event.prompt_logprobs) add_echoed(position.chosen.token, &position);
    text_offset += unicode::count_characters(rest);
  }
  for (const PositionLogprobs& position : event.logprobs) {
    add(position.chosen.token, &position, visible_bytes(format, position.chosen.token));
  }

  Json logprobs;
  logprobs["tokens"] = std::move(tokens);
  logprobs["token_logprobs"] = std::move(values);
  logprobs["top_logprobs"] = std::move(alternatives);
  logprobs["text_offset"] = std::move(offsets);
  return logprobs;
}

Json prompt_logprobs_body(const ResponseFormat& format, const Event& event) {
  Json positions = Json::array({nullptr});
  for (const PositionLogprobs& position : event.prompt_logprobs) {
    Json& entries = positions.emplace_back();
    const auto add = [&](const TokenLogprob& entry, Json rank) {
      entries[std::to_string(entry.token)] = {{"logprob", finite_logprob(entry.logprob)},
                                              {"rank", std::move(rank)},
                                              {"decoded_token", spell_token(format, entry.token)}};
    };
    add(position.chosen, nullptr);
    for (size_t i = 0; i < position.top.size(); ++i) add(position.top[i], i + 1);
  }
  return positions;
}

}  // namespace millrace
