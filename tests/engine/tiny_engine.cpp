#include "tiny_engine.h"

#include <fmt/format.h>

#include <utility>

#include "support/byte_tokenizer.h"

namespace millrace::testing {
namespace {

constexpr size_t kTinyLayerPageBytes = sizeof(float) * 2 * kPageTokens * 32;

template <typename T>
void extend(std::vector<T>& all, const std::vector<T>& more) {
  all.insert(all.end(), more.begin(), more.end());
}

}  // namespace

EngineOptions tiny_model(const TempDir& folder, const TinySetup& setup) {
  folder.write("config.json", fmt::format(R"({{{}, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2,
                   "num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 32, "vocab_size": {},
                   "max_position_embeddings": {}, "rms_norm_eps": 1e-5, "rope_theta": 10000.0, "eos_token_id": 256,
                   "tie_word_embeddings": false, "torch_dtype": "float32"}})",
                                          setup.config, FakeDevice::kVocabSize, setup.context));
  folder.write("generation_config.json", R"({"eos_token_id": [257], "do_sample": true, "temperature": 0.5})");
  folder.write("tokenizer.json", byte_tokenizer());
  folder.write("tokenizer_config.json", R"({"eos_token": "<|end|>"})");
  EngineOptions options = setup.options;
  options.model = folder.path();
  options.dummy_weights = true;
  options.max_num_batched_tokens = setup.step_tokens;
  options.threads = 1;
  return options;
}

EventSink Outcomes::sink(int choices) {
  const std::lock_guard lock(mutex_);
  events_.emplace_back(choices);
  open_ += choices;
  return [this, request = events_.size() - 1](Event event) {
    const std::lock_guard sink_lock(mutex_);
    Event& all = events_[request].at(event.choice);
    EXPECT_EQ(all.finish, FinishReason::none);
    extend(all.tokens, event.tokens);
    extend(all.logprobs, event.logprobs);
    extend(all.prompt_logprobs, event.prompt_logprobs);
    event.text.insert(0, all.text);
    event.tokens.swap(all.tokens);
    event.logprobs.swap(all.logprobs);
    event.prompt_logprobs.swap(all.prompt_logprobs);
    all = std::move(event);
    if (all.finish != FinishReason::none && --open_ == 0) ended_.notify_all();
  };
}

std::vector<std::vector<Event>> Outcomes::wait() {
  std::unique_lock lock(mutex_);
  ended_.wait(lock, [this] { return open_ == 0; });
  return events_;
}

TinyEngine::TinyEngine(const TinySetup& setup) {
  EngineOptions options = tiny_model(folder, setup);
  options.dtype = DType::f32;
  const size_t reserve = setup.is_gpu ? size_t{256} << 20 : 0;
  options.memory_limit = reserve + setup.pages * 2 * kTinyLayerPageBytes;
  auto fake = std::make_unique<FakeDevice>(
      FakeDeviceOptions{setup.is_gpu, size_t{64} << 30, setup.logit_scale, setup.computes});
  device = fake.get();
  engine.emplace(options, std::move(fake));
}

std::vector<std::vector<Event>> TinyEngine::run_all(const std::vector<Request>& requests) {
  Outcomes outcomes;
  for (const Request& request : requests) {
    const auto* generate = std::get_if<Generate>(&request.task);
    engine->submit(request, outcomes.sink(generate != nullptr ? generate->n : 1));
  }
  return outcomes.wait();
}

std::vector<Token> byte_tokens(std::string_view text) {
  std::vector<Token> tokens;
  for (const char byte : text) tokens.push_back(static_cast<unsigned char>(byte));
  return tokens;
}

Request generation(std::string_view prompt, int max_tokens) {
  Generate generate;
  generate.sampling.temperature = 0;
  generate.max_tokens = max_tokens;
  generate.ignore_eos = true;
  return {.prompt = byte_tokens(prompt), .task = generate};
}

std::string fingerprint(const Event& event) {
  std::string text = fmt::format("finish {} label {} {} text {:?}", static_cast<int>(event.finish), event.label,
                                 event.confidence, event.text);
  for (const Token token : event.tokens) text += fmt::format(" {}", token);
  for (const float value : event.embedding) text += fmt::format(" {}", value);
  for (const auto* positions : {&event.prompt_logprobs, &event.logprobs}) {
    for (const PositionLogprobs& position : *positions) {
      text += fmt::format(" {}={}", position.chosen.token, position.chosen.logprob);
      for (const TokenLogprob& top : position.top) text += fmt::format(",{}={}", top.token, top.logprob);
    }
  }
  return text;
}

}  // namespace millrace::testing
