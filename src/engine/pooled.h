// How every front end asks for a vector, a class or a score, of an encoder or a decoder. The answer is in
// Event::embedding: the vector, each class's probability (in the order of EngineInfo::class_labels), or one score
// from 0 to 1.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/engine_view.h"

namespace millrace {

struct PooledInput {
  std::string text;
  std::optional<std::string> pair;  // A second text: the document, where `text` is the query.
  std::optional<Pooling> pooling;   // Vectors only. Default: the model's own.
  std::string prompt_name;          // One of the model's named prompts, to go before the text. Default: its own.
  std::optional<int> dimensions;    // Vectors only: keep this many values.
  bool truncate = false;            // Cut a text that is too long, rather than fail.
};

struct PooledRequest {
  Request request;
  bool truncated = false;
};

// Throws (invalid_request) for what would fail every row. Of `settings`, the texts are not read, but whether there is
// a pair is.
void check_pooled_use(const EngineView& engine, PooledUse use, const PooledInput& settings);

// Both check as above, and throw (invalid_request, "context_length_exceeded") past the model's limit.
PooledRequest make_pooled_request(const EngineView& engine, PooledUse use, const PooledInput& input);
// For a caller's own token ids, in place of the texts. Nothing is added to them.
PooledRequest make_pooled_request(const EngineView& engine, PooledUse use, const PooledInput& settings,
                                  std::vector<Token> tokens);

// "last", "mean" and "cls".
std::optional<Pooling> parse_pooling(std::string_view name);
std::string_view pooling_name(Pooling pooling);

}  // namespace millrace
