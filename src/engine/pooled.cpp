#include "engine/pooled.h"

#include <fmt/ranges.h>

#include <array>
#include <ranges>
#include <utility>

#include "text/normalizer.h"
#include "text/text_model.h"
#include "text/unicode.h"

namespace millrace {
namespace {

constexpr std::array<std::string_view, 3> kPoolingNames = {"last", "mean", "cls"};

void check_vector_use(const EngineView& engine, const PooledInput& settings) {
  const EngineInfo& info = engine.info();
  const std::string& model = engine.options().model;
  if (info.pooling.role > ModelRole::embedder)
    fail_request("model", "{} has a classification head, and gives no vectors", model);
  if (!info.pooling.pooling && !settings.pooling) {
    fail_request("model",
                 "{} was not trained to embed, and its vectors would be poor. Use an embedding model, such as "
                 "sentence-transformers/all-MiniLM-L6-v2 or Qwen/Qwen3-Embedding-0.6B, or ask for these vectors by "
                 "naming a pooling (--pooling {} or mean)",
                 model, info.is_encoder ? "cls" : "last");
  }
  if (settings.pooling == Pooling::cls && !info.is_encoder)
    fail_request("pooling", "a decoder's first token sees none of the text");
  if (settings.pair) fail_request("pair", "a vector is made of one text, not of a pair");
  if (settings.dimensions > info.embedding_size)
    fail_request("dimensions", "`dimensions` must be at most {}", info.embedding_size);
}

int token_limit(const EngineView& engine, const PooledInput& settings) {
  return std::min(engine.info().max_model_len, settings.cut_to.value_or(INT32_MAX));
}

// Cutting the last text, and not the tokens, leaves the template's own ending whole.
FramedText render_turns(const EngineView& engine, std::string instruction, const PooledInput& input) {
  const TextModel& text = *engine.text();
  std::vector<std::pair<std::string, std::string>> turns = {{input.pair ? "query" : "user", input.text}};
  if (input.pair) turns.emplace_back("document", *input.pair);
  if (!instruction.empty()) turns.emplace(turns.begin(), "system", std::move(instruction));
  FramedText framed;
  while (true) {
    framed.tokens = text.encode_turns(turns, engine.info().pooling.adds_generation_prompt);
    std::string& last = turns.back().second;
    const int64_t excess = std::ssize(framed.tokens) - token_limit(engine, input);
    if (!input.cut_to || excess <= 0 || last.empty()) return framed;
    const std::vector<Token> own = text.tokenizer().encode(last);
    size_t bytes = 0;
    for (const Token token : own | std::views::reverse | std::views::take(excess))
      bytes += text.tokenizer().bytes(token).size();
    const size_t first_dropped = last.size() - std::clamp<size_t>(bytes, 1, last.size());
    last.resize(unicode::previous(last, first_dropped + 1));
    framed.cut_tokens += excess;
  }
}

PooledRequest request_of(const EngineView& engine, const PooledInput& settings, FramedText framed, int first_pooled) {
  const PoolingSpec& spec = engine.info().pooling;
  std::vector<Token>& tokens = framed.tokens;
  if (const int limit = token_limit(engine, settings); std::ssize(tokens) > limit) {
    throw TextTooLong(fmt::format("the text has {} tokens, but this model's maximum context length is {} tokens",
                                  tokens.size(), limit),
                      "input", static_cast<int>(tokens.size()));
  }
  while (tokens.size() > 1 && tokens.back() == spec.padding) tokens.pop_back();
  const Embed task{settings.pooling ? *settings.pooling : spec.pooling.value(), settings.dimensions.value_or(0),
                   first_pooled, framed.second_text};
  return {{.prompt = std::move(tokens), .task = task}, framed.cut_tokens > 0};
}

}  // namespace

void check_pooled_use(const EngineView& engine, PooledUse use, const PooledInput& settings) {
  const PoolingSpec& spec = engine.info().pooling;
  const std::string& model = engine.options().model;
  if (!settings.prompt_name.empty() && !spec.prompts.contains(settings.prompt_name)) {
    fail_request("prompt_name", "{} has no prompt of that name. {}", model,
                 spec.prompts.empty() ? "It has none"
                                      : fmt::format("It has: {}", fmt::join(std::views::keys(spec.prompts), ", ")));
  }
  if (use == PooledUse::vector) return check_vector_use(engine, settings);
  if (spec.role <= ModelRole::embedder) fail_request("model", "{} has no head for classes or scores", model);
  if (use == PooledUse::score && spec.role != ModelRole::scorer)
    fail_request("model", "{} has {} classes, and a score needs a model with one output", model, spec.labels.size());
  if (spec.needs_pair && !settings.pair)
    fail_request("model", "{} scores a query with a document, so it needs a pair of texts (--pair)", model);
}

PooledRequest make_pooled_request(const EngineView& engine, PooledUse use, const PooledInput& input) {
  if (!engine.text()) fail_request("input", "text needs a tokenizer, and this model has none; give token ids");
  check_pooled_use(engine, use, input);
  const PoolingSpec& spec = engine.info().pooling;
  const std::string& prompt = input.prompt_name.empty() ? spec.default_prompt : spec.prompts.at(input.prompt_name);
  if (spec.uses_chat_template) return request_of(engine, input, render_turns(engine, prompt, input), 0);

  const TextModel& text = *engine.text();
  const auto cased = [&](std::string given) {
    if (!spec.lowers_case) return given;
    std::string lowered;
    lower_case(given, lowered);
    return lowered;
  };
  int first_pooled = 0;
  if (!spec.pools_prompt && !prompt.empty()) {
    const std::vector<Token> own = text.encode_texts(cased(prompt), {}).tokens;
    first_pooled = static_cast<int>(own.size()) - (!own.empty() && text.tokenizer().is_special(own.back()) ? 1 : 0);
  }
  const std::optional<std::string> second = input.pair ? std::optional(cased(*input.pair)) : std::nullopt;
  const std::optional<int> limit = input.cut_to ? std::optional(token_limit(engine, input)) : std::nullopt;
  return request_of(engine, input, text.encode_texts(cased(prompt + input.text), second, limit), first_pooled);
}

PooledRequest make_pooled_request(const EngineView& engine, PooledUse use, const PooledInput& settings,
                                  std::vector<Token> tokens) {
  check_pooled_use(engine, use, settings);
  if (!settings.prompt_name.empty()) fail_request("prompt_name", "a named prompt cannot go before token ids");
  FramedText framed{std::move(tokens)};
  if (settings.cut_to)
    framed.cut_tokens = std::max<int64_t>(std::ssize(framed.tokens) - token_limit(engine, settings), 0);
  framed.tokens.resize(framed.tokens.size() - framed.cut_tokens);
  return request_of(engine, settings, std::move(framed), 0);
}

std::optional<Pooling> parse_pooling(std::string_view name) {
  for (size_t i = 0; i < kPoolingNames.size(); ++i) {
    if (name == kPoolingNames[i]) return static_cast<Pooling>(i);
  }
  return std::nullopt;
}

std::string_view pooling_name(Pooling pooling) { return kPoolingNames[static_cast<size_t>(pooling)]; }

}  // namespace millrace
