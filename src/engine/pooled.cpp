#include "engine/pooled.h"

#include <fmt/format.h>

#include <array>
#include <utility>

#include "text/text_model.h"

namespace millrace {
namespace {

constexpr std::array<std::string_view, 3> kPoolingNames = {"last", "mean", "cls"};

}  // namespace

void check_pooled_use(const EngineView& engine, PooledUse use, const PooledInput& settings) {
  const std::string& model = engine.options().model;
  if (use != PooledUse::vector) fail_request("model", "{} has no classification head", model);
  if (engine.info().role == ModelRole::chat && !settings.pooling) {
    fail_request("model",
                 "{} was not trained to embed, and its vectors would be poor. Use an embedding model, such as "
                 "sentence-transformers/all-MiniLM-L6-v2 or Qwen/Qwen3-Embedding-0.6B, or ask for these vectors by "
                 "naming a pooling (--pooling last or mean)",
                 model);
  }
  if (settings.pooling == Pooling::cls) fail_request("pooling", "a decoder's first token sees none of the text");
  if (settings.pair) fail_request("pair", "a vector is made of one text, not of a pair");
  if (!settings.prompt_name.empty()) fail_request("prompt_name", "{} has no named prompts", model);
  if (settings.dimensions.value_or(engine.info().embedding_size) != engine.info().embedding_size) {
    fail_request("dimensions", "`dimensions` must be {}", engine.info().embedding_size);
  }
}

PooledRequest make_pooled_request(const EngineView& engine, PooledUse use, const PooledInput& input) {
  if (!engine.text()) fail_request("input", "text needs a tokenizer, and this model has none; give token ids");
  return make_pooled_request(engine, use, input, engine.text()->encode_document(input.text));
}

PooledRequest make_pooled_request(const EngineView& engine, PooledUse use, const PooledInput& settings,
                                  std::vector<Token> tokens) {
  check_pooled_use(engine, use, settings);
  const int limit = engine.info().max_model_len;
  const bool too_long = std::ssize(tokens) > limit;
  if (too_long && !settings.truncate) {
    throw Error(fmt::format("the text has {} tokens, but the model reads at most {}", tokens.size(), limit),
                ErrorKind::invalid_request, "input", "context_length_exceeded");
  }
  if (too_long) tokens.resize(limit);
  return {{.prompt = std::move(tokens), .task = Embed{settings.pooling.value_or(Pooling::last)}}, too_long};
}

std::optional<Pooling> parse_pooling(std::string_view name) {
  for (size_t i = 0; i < kPoolingNames.size(); ++i) {
    if (name == kPoolingNames[i]) return static_cast<Pooling>(i);
  }
  return std::nullopt;
}

std::string_view pooling_name(Pooling pooling) { return kPoolingNames[static_cast<size_t>(pooling)]; }

}  // namespace millrace
