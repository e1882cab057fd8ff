// JSON Schema to token masks: which tokens may come next so that the output ends up valid.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/dtype.h"
#include "base/json_fwd.h"

namespace millrace {

class TextModel;

// Compile it once and share it between rows and threads: it remembers the masks that any of them has needed.
class Grammar {
 public:
  // Throws Error (invalid_request), with the keyword and its path, for a schema that cannot be enforced or met.
  static std::shared_ptr<const Grammar> from_schema(const Json& schema, std::shared_ptr<const TextModel> text);

  static void check_schema(const Json& schema);  // Throws as from_schema does, and needs no model.

  // Any JSON object: OpenAI's `json_object`.
  static std::shared_ptr<const Grammar> any_object(std::shared_ptr<const TextModel> text);

  struct State;
  explicit Grammar(std::unique_ptr<State> state);
  ~Grammar();

 private:
  friend class GrammarMatcher;
  std::unique_ptr<State> state_;
};

// One sequence's place in a grammar. Use each from one thread at a time.
class GrammarMatcher {
 public:
  explicit GrammarMatcher(std::shared_ptr<const Grammar> grammar);
  GrammarMatcher(GrammarMatcher&& other) noexcept;
  GrammarMatcher& operator=(GrammarMatcher&& other) noexcept;
  ~GrammarMatcher();

  // The tokens that may come next, as SampleRow::mask takes them: [ceil(vocab_size / 32)]. The model's stop tokens
  // are allowed where the document may end. Valid until this matcher's next call of `mask`, or its end. Rows in
  // the same place of a grammar usually get the same address.
  std::span<const uint32_t> mask(int vocab_size);

  // Moves past `token`. Returns false, and stays where it was, if the mask does not allow it.
  bool accept(Token token);

  // The document is whole and nothing can follow it: end the sequence, with no need for a stop token.
  bool is_complete() const;

  // The tokens of the text that the schema leaves no choice about; often none. They are not yet accepted.
  // Valid until this matcher's next call of `forced_tokens`, or its end.
  std::span<const Token> forced_tokens();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace millrace
