// What is asked of each row. Flags, job files, Python and the C++ library all build one, and every answerer takes it.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ask/labels.h"
#include "ask/prompt_template.h"
#include "base/json_fwd.h"
#include "engine/request.h"

namespace millrace {

inline constexpr int kUsualMaxTokens = 1024;
inline constexpr int kUsualThinkingTokens = 8192;

enum class Wanted : uint8_t {
  text,
  label,   // One of Question::labels.
  object,  // JSON that is valid against Question::schema.
  vector,
  score,         // A number, from a model with one output.
  label_scores,  // A vector: the log-probability of each of Question::labels.
};

// What becomes of a row that is too long for the context.
enum class Overflow : uint8_t { fail, truncate, split };

struct Example {
  std::string prompt;
  std::string reply;
};

struct Question {
  Wanted wanted = Wanted::text;
  PromptTemplate prompt;
  std::optional<std::string> system;  // As it was given: see system_text().
  std::vector<Example> examples;      // A chat model sees them as earlier turns. An embedding model learns from them.
  std::string adapter;

  Overflow overflow = Overflow::fail;
  std::vector<size_t> shortened;  // The placeholders that show the value which `overflow` cuts.

  std::vector<Label> labels;
  bool greedy_labels = false;
  bool shows_runner_up = false;
  std::vector<Example> calibration;

  std::string schema;  // JSON text.
  std::string regex;   // That a text matches, whole.
  std::optional<int> max_tokens;
  float temperature = 0;
  std::optional<float> top_p;
  std::vector<std::string> stop;
  bool ignore_eos = false;
  bool stop_on_repetition = false;
  int thinking_tokens = 0;  // 0: no reasoning.

  std::optional<Pooling> pooling;
  std::optional<int> dimensions;
  std::string prompt_name;
  std::optional<PromptTemplate> pair;  // A second text. Its placeholders come after the prompt's.
  bool is_pooled = false;              // A head answers it: see fit_to_model.

  std::vector<std::string> placeholders() const;
  std::optional<std::string> second_text(std::span<const std::string> values) const;

  std::optional<std::string> system_text() const;  // With {labels} and {schema} filled in.

  std::string schema_text() const;  // What {schema} stands for.

  // OpenAI's messages: the system turn, the examples, and the row's prompt.
  Json messages(std::span<const std::string> values) const;

  bool generates() const { return !is_pooled && (wanted == Wanted::text || wanted == Wanted::object); }
  bool samples() const { return temperature > 0; }
};

// A question as one process hands it to another of the same release.
Json question_json(const Question& question);
Question read_question_json(const Json& json);

}  // namespace millrace
