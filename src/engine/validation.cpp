#include "engine/validation.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <span>
#include <string_view>

namespace millrace {
namespace {

void check_ids(std::span<const Token> tokens, int vocab_size, std::string_view field) {
  for (const Token token : tokens) {
    if (token < 0 || token >= vocab_size) {
      fail_request(field, "`{}` has the token id {}, but the model's ids are 0 to {}", field, token, vocab_size - 1);
    }
  }
}

template <typename T>
void check_range(std::string_view field, T value, T low, T high) {
  if (value >= low && value <= high) return;
  fail_request(field, "`{}` must be from {} to {}, not {}", field, low, high, value);
}

void check_length(const Request& request, int64_t more, std::string_view purpose, const EngineInfo& info) {
  if (std::ssize(request.prompt) + more <= info.max_model_len) return;
  const std::string rest = more > 0 ? fmt::format(" and needs {} more for {}", more, purpose) : "";
  // LangChain and LiteLLM know an overflow by these words.
  throw Error(
      fmt::format("the prompt is too long: it has {} tokens{}, but this model's maximum context length is {} tokens",
                  request.prompt.size(), rest, info.max_model_len),
      ErrorKind::invalid_request, "prompt", "context_length_exceeded");
}

void check_sampling(const SamplingParams& sampling, int vocab_size) {
  check_range("temperature", sampling.temperature, 0.0F, 1e6F);
  check_range("top_k", sampling.top_k, 0, std::numeric_limits<int>::max());
  if (!(sampling.top_p > 0 && sampling.top_p <= 1)) {
    fail_request("top_p", "`top_p` must be above 0 and at most 1, not {}", sampling.top_p);
  }
  check_range("min_p", sampling.min_p, 0.0F, 1.0F);
  check_range("repetition_penalty", sampling.repetition_penalty, 1e-3F, 1e3F);
  check_range("frequency_penalty", sampling.frequency_penalty, -1e3F, 1e3F);
  check_range("presence_penalty", sampling.presence_penalty, -1e3F, 1e3F);

  std::vector<Token> biased;
  for (const LogitBias& entry : sampling.logit_bias) {
    check_range("logit_bias", entry.bias, -1e6F, 1e6F);
    biased.push_back(entry.token);
  }
  check_ids(biased, vocab_size, "logit_bias");
  std::ranges::sort(biased);
  if (const auto twice = std::ranges::adjacent_find(biased); twice != biased.end()) {
    fail_request("logit_bias", "`logit_bias` names the token id {} twice", *twice);
  }
}

void check_generate(const Request& request, const Generate& task, const EngineInfo& info, bool has_tokenizer) {
  check_sampling(task.sampling, info.vocab_size);
  check_range("n", task.n, 1, kMaxChoices);
  if (task.max_tokens.value_or(0) < 0) {
    fail_request("max_tokens", "`max_tokens` must be 0 or more, not {}", *task.max_tokens);
  }
  check_length(request, task.max_tokens.value_or(1), "the answer", info);
  const int room = info.max_model_len - static_cast<int>(request.prompt.size());
  check_range("min_tokens", task.min_tokens, 0, task.max_tokens.value_or(room));

  const int most_logprobs = std::min(kMaxTopLogprobs, info.vocab_size);
  check_range("logprobs", task.logprobs.value_or(0), 0, most_logprobs);
  check_range("prompt_logprobs", task.prompt_logprobs.value_or(0), 0, most_logprobs);
  if (!task.prompt_candidates.empty() &&
      (!task.prompt_logprobs || task.prompt_candidates.size() + 1 != request.prompt.size())) {
    fail_request("prompt_candidates",
                 "`prompt_candidates` needs `prompt_logprobs`, and a list for each prompt token but the first");
  }
  for (const std::vector<Token>& candidates : task.prompt_candidates) {
    check_ids(candidates, info.vocab_size, "prompt_candidates");
  }

  check_ids(task.stop_tokens, info.vocab_size, "stop_token_ids");
  if (task.grammar && (!task.stop_tokens.empty() || task.min_tokens > 0)) {
    const std::string_view field = task.min_tokens > 0 ? "min_tokens" : "stop_token_ids";
    fail_request(field, "`{}` cannot be used with a schema, which decides where the output ends", field);
  }
  if (!task.stop.empty() && !has_tokenizer) fail_request("stop", "`stop` needs a tokenizer, and this model has none");
  for (const std::string& stop : task.stop) {
    if (stop.empty()) fail_request("stop", "a stop string cannot be empty");
  }
}

}  // namespace

void validate_request(const Request& request, const EngineInfo& info, int adapters, bool has_tokenizer,
                      int label_tokens) {
  if (request.prompt.empty()) fail_request("prompt", "the prompt is empty: it needs at least one token");
  check_ids(request.prompt, info.vocab_size, "prompt");
  if (request.adapter < -1 || request.adapter >= adapters) {
    fail_request("model", "there is no adapter {}: {} are loaded", request.adapter, adapters);
  }
  if (!info.can_generate && !std::holds_alternative<Embed>(request.task)) {
    fail_request("model", "this checkpoint has no output head, so it can only make {}",
                 info.pooling.role > ModelRole::embedder ? "classes or scores" : "embeddings");
  }
  if (const auto* generate = std::get_if<Generate>(&request.task)) {
    check_generate(request, *generate, info, has_tokenizer);
  } else {
    check_length(request, label_tokens, "the longest label", info);
  }
}

}  // namespace millrace
