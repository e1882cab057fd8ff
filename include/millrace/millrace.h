// Millrace as a C++ library: find_package(millrace), then link millrace::millrace. It needs C++17 and no other header.
//
// A wrong flag or input throws std::invalid_argument; any other failure throws std::runtime_error.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#pragma GCC visibility push(default)

namespace millrace {
inline namespace v1 {

// What is left unset comes from the model's generation_config.json.
struct GenerateOptions {
  std::optional<int> max_tokens;     // Default: what the context leaves.
  std::optional<float> temperature;  // 0 always takes the likeliest token.
  std::optional<float> top_p;
  std::optional<int> top_k;
  std::optional<uint64_t> seed;
  std::vector<std::string> stop;
  std::string json_schema;  // If set, the answer is valid against it, unless it is cut off.
};

struct EmbedOptions {
  std::string pooling;  // "last", "mean" or "cls". Default: the model's own; a chat model has none.
};

struct Message {
  std::string role;
  std::string content;
};

struct Completion {
  std::string text;
  std::vector<int32_t> token_ids;
  std::string finish_reason;  // "stop", or "length" if it met the token limit.
};

struct Classification {
  std::string label;
  float confidence = 0;  // The label's share of all the labels' probability.
};

// A model on one device. Each call runs its inputs together and returns their results in order, so give it many.
// Several threads may call at once.
class LLM {
 public:
  // `model` and `flags` are as on the command line, as in {"--quantization", "fp8"}. It takes no adapters.
  explicit LLM(const std::string& model, const std::vector<std::string>& flags = {});
  LLM(LLM&&) noexcept;
  LLM& operator=(LLM&&) noexcept;
  ~LLM();

  // Continues raw text, with no chat template.
  std::vector<Completion> generate(const std::vector<std::string>& prompts, const GenerateOptions& options = {});

  std::vector<Completion> chat(const std::vector<std::vector<Message>>& conversations,
                               const GenerateOptions& options = {});

  // The likeliest of `labels` as the whole reply to each prompt, which is the user's turn of a chat.
  std::vector<Classification> classify(const std::vector<std::string>& prompts, const std::vector<std::string>& labels);

  // Unit vectors.
  std::vector<std::vector<float>> embed(const std::vector<std::string>& texts, const EmbedOptions& options = {});

 private:
  class __attribute__((visibility("hidden"))) State;
  std::unique_ptr<State> state_;
};

}  // namespace v1
}  // namespace millrace

#pragma GCC visibility pop
