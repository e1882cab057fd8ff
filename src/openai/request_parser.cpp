#include "openai/request_parser.h"

#include <fmt/format.h>

#include <algorithm>
#include <climits>
#include <utility>

#include "base/arithmetic.h"
#include "base/json.h"
#include "engine/pooled.h"
#include "openai/fields.h"
#include "openai/logprobs.h"
#include "openai/parameters.h"
#include "openai/responses_request.h"
#include "text/text_model.h"

namespace millrace {
namespace {

// These label a request for the provider's own records and have no bearing on the answer.
constexpr std::string_view kBookkeepingFields[] = {"user",
                                                   "metadata",
                                                   "store",
                                                   "service_tier",
                                                   "safety_identifier",
                                                   "prompt_cache_key",
                                                   "prompt_cache_retention",
                                                   "prompt_cache_options"};

// Choices without a token limit share what the prompts leave of the call's log-probabilities.
void limit_logprobs(Call& call, int context) {
  int64_t left = kMaxLogprobsPerCall;
  for (Request& request : call.requests) {
    auto* task = std::get_if<Generate>(&request.task);
    if (task == nullptr) return;
    if (task->prompt_logprobs && !call.format.echo)
      left -= int64_t{task->n} * (1 + *task->prompt_logprobs) * std::ssize(request.prompt);
    if (!task->logprobs) continue;
    const int64_t each_token = int64_t{task->n} * (1 + *task->logprobs);
    const int room = context - static_cast<int>(request.prompt.size());
    if (!task->max_tokens && room * each_token > left) task->max_tokens = std::max<int64_t>(left / each_token, 1);
    left -= each_token *
            (std::min(task->max_tokens.value_or(0), room) + (call.format.echo ? std::ssize(request.prompt) : 0));
  }
  if (left >= 0) return;
  fail_request(
      "logprobs",
      "this asks for up to {} log-probabilities (choices times tokens times alternatives), and the limit is {}",
      kMaxLogprobsPerCall - left, kMaxLogprobsPerCall);
}

}  // namespace

std::string served_model_name(const EngineOptions& options) {
  return options.served_model_names.empty() ? options.model : options.served_model_names.front();
}

RequestParser::RequestParser(const EngineView& engine, ParserOptions options)
    : engine_(engine), text_(engine.text()), options_(std::move(options)), grammars_(text_) {
  if (options_.model_name.empty()) options_.model_name = served_model_name(engine.options());
}

Call RequestParser::parse(Endpoint endpoint, const Json& body, uint64_t number) const {
  Fields fields(body);
  Call call;
  call.format.endpoint = endpoint;
  call.format.text = text_;
  // How much was cached depends on a request's neighbours.
  call.format.report_cached_tokens = !engine_.options().deterministic;
  const int adapter = read_model(fields, call.format);
  for (const std::string_view name : kBookkeepingFields) fields.any(name);

  if (generates_text(endpoint) && !engine_.info().can_generate)
    fail_request("model", "this checkpoint has no output head, so it can only make embeddings, classes or scores");
  if (endpoint == Endpoint::chat) {
    read_chat(fields, call);
  } else if (endpoint == Endpoint::completions) {
    read_completions(fields, call);
  } else if (endpoint == Endpoint::responses) {
    Json settings;
    const Json as_chat = chat_body_of_responses(fields, settings);
    call.format.settings = std::make_shared<const Json>(std::move(settings));
    Fields chat(as_chat);
    read_chat(chat, call);
  } else if (endpoint == Endpoint::score || endpoint == Endpoint::rerank) {
    read_pairs(fields, call);
  } else {
    read_embeddings(fields, call);
  }
  const bool can_wait = fields.integer("priority", INT_MIN, INT_MAX) > 0;
  fields.refuse_unread();
  if (options_.limits_logprobs) limit_logprobs(call, engine_.info().max_model_len);

  for (size_t i = 0; i < call.requests.size(); ++i) {
    call.requests[i].adapter = adapter;
    call.requests[i].background = can_wait;
    call.requests[i].number = i == 0 ? number : random_bits(number, i);
  }
  return call;
}

int RequestParser::read_model(Fields& body, ResponseFormat& format) const {
  format.model = options_.model_name;
  const std::string* name = body.string("model");
  if (name == nullptr) return -1;
  const EngineOptions& engine = engine_.options();
  const auto adapter = std::ranges::find(engine.adapters, *name, &AdapterOption::name);
  if (adapter != engine.adapters.end()) {
    format.model = *name;
    return static_cast<int>(adapter - engine.adapters.begin());
  }
  const bool is_served = *name == engine.model || std::ranges::count(engine.served_model_names, *name) > 0;
  if (options_.check_model_name && !is_served) {
    throw Error(fmt::format("the model '{:.100}' is not served here; /v1/models lists those that are", *name),
                ErrorKind::invalid_request, "model", "model_not_found");
  }
  return -1;
}

Generate RequestParser::read_generation(Fields& body, ResponseFormat& format) const {
  Generate task = read_generate(body, engine_.info());
  if (!task.max_tokens) task.max_tokens = options_.max_tokens;
  if (!task.stop.empty()) text_for("stop");
  read_stream(body, format);
  task.stream = format.stream;

  format.choices_per_prompt = task.n;
  format.prompt_logprobs = task.prompt_logprobs.has_value();
  if (format.prompt_logprobs && format.stream) body.refuse("prompt_logprobs", "cannot be streamed");
  format.skip_special_tokens = task.skip_special_tokens;
  format.return_token_ids = body.boolean("return_token_ids").value_or(false);
  format.spell_tokens_as_ids = body.boolean("return_tokens_as_token_ids").value_or(false) || !text_;
  return task;
}

void RequestParser::read_stream(Fields& body, ResponseFormat& format) const {
  format.stream = body.boolean("stream").value_or(false);
  if (format.stream && !options_.allow_stream) body.refuse("stream", "must be false in a batch");
  if (const Json* object = body.any("stream_options")) {
    if (!format.stream) body.refuse("stream_options", "needs 'stream' to be true");
    Fields stream(*object, "stream_options");
    format.stream_usage = stream.boolean("include_usage").value_or(false);
    format.usage_in_every_chunk = stream.boolean("continuous_usage_stats").value_or(false);
    stream.only("include_obfuscation", "false");
    stream.refuse_unread();
  }
}

void RequestParser::read_completions(Fields& body, Call& call) const {
  Generate task = read_generation(body, call.format);
  if (const std::optional<Constraint> constraint = read_constraint(body))
    task.grammar = grammars_.get(*constraint, "response_format");
  call.format.is_held = task.grammar != nullptr;
  task.continues_text = true;
  task.logprobs = body.integer("logprobs", 0, kMaxTopLogprobs);
  call.format.logprobs = task.logprobs.has_value();
  call.format.echo = body.boolean("echo").value_or(false);
  if (call.format.echo && task.logprobs) {
    if (task.prompt_logprobs.value_or(*task.logprobs) != task.logprobs)
      body.refuse("prompt_logprobs", "must equal 'logprobs' where there is an 'echo'");
    task.prompt_logprobs = task.logprobs;
  }
  if (task.max_tokens == 0 && !call.format.echo && !task.prompt_logprobs)
    body.refuse("max_tokens", "may be 0 only with 'echo'");
  body.only("suffix", R"("")");
  const bool adds_special_tokens = body.boolean("add_special_tokens").value_or(true);
  const auto encode = [&](const std::string& text) {
    return adds_special_tokens ? text_for("prompt").encode_prompt(text)
                               : text_for("prompt").tokenizer().encode(MarkedText(text, false));
  };

  const EngineInfo& info = engine_.info();
  for (const Json* prompt : list_prompts(body, "prompt", task.n)) {
    const auto* text = prompt->get_ptr<const std::string*>();
    std::vector<Token> tokens = text != nullptr ? encode(*text) : read_token_ids(*prompt, "prompt", info.vocab_size);
    if (tokens.empty()) body.refuse("prompt", "is empty");
    const bool is_cut = truncate_prompt(body, tokens, task.max_tokens);
    if (call.format.echo)
      call.prompt_texts.push_back(text != nullptr && !is_cut ? *text : decode_prompt(call.format, tokens));
    Generate own = task;
    if (!own.max_tokens) {
      const int room = info.max_model_len - static_cast<int>(tokens.size());
      own.max_tokens = std::max({1, own.min_tokens, std::min(kCompletionsDefaultTokens, room)});
    }
    call.requests.push_back({.prompt = std::move(tokens), .task = std::move(own)});
  }
}

bool RequestParser::truncate_prompt(Fields& body, std::vector<Token>& tokens, std::optional<int> max_tokens) const {
  std::optional<int> kept = body.integer("truncate_prompt_tokens", -1, INT_MAX);
  if (kept == 0) body.refuse("truncate_prompt_tokens", "must be -1, or at least 1");
  if (kept == -1) kept = std::max(engine_.info().max_model_len - max_tokens.value_or(1), 1);
  if (!kept || std::ssize(tokens) <= *kept) return false;
  tokens.erase(tokens.begin(), tokens.end() - *kept);
  return true;
}

const TextModel& RequestParser::text_for(std::string_view param) const {
  if (!text_) fail_request(param, "text in '{}' needs a tokenizer, and this model has none; give token ids", param);
  return *text_;
}

}  // namespace millrace
