// How every front end asks for a vector, a class or a score, of an encoder or a decoder. The answer is in
// Event::embedding: the vector, each class's probability (in the order of PoolingSpec::labels), or one score
// from 0 to 1.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/engine_view.h"

namespace millrace {

enum class PooledUse { vector, classes, score };

// The refusal of a text that does not fit the context.
class TextTooLong : public Error {
 public:
  TextTooLong(const std::string& message, const std::string& param, int tokens)
      : Error(message, ErrorKind::invalid_request, param, "context_length_exceeded"), tokens(tokens) {}

  int tokens;
};

struct PooledInput {
  std::string text;
  std::optional<std::string> pair;  // A second text: the document, where `text` is the query.
  std::optional<Pooling> pooling;   // Vectors only. Default: the model's own.
  std::string prompt_name;          // One of the model's named prompts, to go before the text. Default: its own.
  std::optional<int> dimensions;    // Vectors only: keep this many values.
  std::optional<int> cut_to;        // Cuts the texts to this many tokens, or to the model's limit if that is less.
};

struct PooledRequest {
  Request request;
  bool truncated = false;
};

// Throws (invalid_request) for what would fail every row. Of `settings`, the texts are not read, but whether there is
// a pair is.
void check_pooled_use(const EngineView& engine, PooledUse use, const PooledInput& settings);

// Both check as above, and throw TextTooLong past the model's limit.
PooledRequest make_pooled_request(const EngineView& engine, PooledUse use, const PooledInput& input);
// For a caller's own token ids, in place of the texts. Nothing is added to them.
PooledRequest make_pooled_request(const EngineView& engine, PooledUse use, const PooledInput& settings,
                                  std::vector<Token> tokens);

// "last", "mean" and "cls".
std::optional<Pooling> parse_pooling(std::string_view name);
std::string_view pooling_name(Pooling pooling);

}  // namespace millrace
