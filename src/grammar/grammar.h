// JSON Schema and regular expressions to token masks: which tokens may come next so that the output ends up valid.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "base/json_fwd.h"

namespace millrace {

class TextModel;

// The Error::code of an answer that breaks what masks could not enforce.
inline constexpr const char* kSchemaViolation = "schema_violation";

// What a model's output is held to.
struct Constraint {
  enum class Kind : uint8_t {
    schema,  // `source` is a JSON Schema.
    regex,   // `source` is a regular expression that the whole text matches.
    // Free text, in which `marker` opens a document of the schema at /$defs/call in `source`. If there is one at
    // /$defs/answer, a reply that does not start with a call is one document of that.
    calls,
  };
  Kind kind = Kind::schema;
  std::string source;
  std::string marker;
  bool may_start_unmarked = false;  // A reply that starts with { is a call.
  std::string reasoning_end;        // If given, all this holds only after free text that ends in this mark.

  bool operator==(const Constraint&) const = default;
};

// Throws Error (invalid_request), with the keyword and its path, for a constraint that cannot be enforced or met.
void check_constraint(const Constraint& constraint);

// For answers that no mask has seen. Safe on any thread.
class SchemaCheck {
 public:
  explicit SchemaCheck(const Json& schema);
  void require_valid(std::string_view document) const;  // Throws Error (invalid_request, kSchemaViolation).

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

// Compile it once and share it between rows and threads: it remembers the masks that any of them has needed.
class Grammar {
 public:
  // Throws as check_constraint does.
  Grammar(const Constraint& constraint, std::shared_ptr<const TextModel> text);
  ~Grammar();

  Constraint::Kind kind() const;

  // Whether masks alone may let through something invalid. `require_valid` finds it in a whole reply.
  bool needs_check() const;
  void require_valid(std::string_view reply) const;  // Throws Error (invalid_request, kSchemaViolation).

 private:
  friend class GrammarMatcher;
  struct State;
  std::unique_ptr<State> state_;
};

// One sequence's place in a grammar. Use each from one thread at a time.
class GrammarMatcher {
 public:
  // With `continues_text`, decoding keeps the first token's leading space.
  explicit GrammarMatcher(std::shared_ptr<const Grammar> grammar, bool continues_text = false);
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

  // Whether a string is so near its maxLength that this may keep the model from going on.
  bool is_near_length_limit() const;
  // Whether `chosen` ends that string, although the model's `wanted` token goes on and is forbidden only by the limit.
  bool cuts_string(Token chosen, Token wanted) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace millrace
