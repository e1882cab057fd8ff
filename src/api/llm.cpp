// The public C++ API, on the request parser and the answerer that the commands use.
#include <fmt/format.h>

#include <atomic>
#include <mutex>
#include <stdexcept>
#include <utility>

#include "ask/engine_answerer.h"
#include "ask/pump.h"
#include "base/json.h"
#include "millrace/millrace.h"
#include "openai/request_parser.h"
#include "openai/response.h"
#include "settings/engine_flags.h"

namespace millrace {
namespace {

// Error is private to the library.
template <typename Work>
auto with_standard_errors(const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::failure) throw std::runtime_error(error.what());
    throw std::invalid_argument(error.what());
  }
}

EngineOptions options_of(const std::string& model, std::vector<std::string> flags) {
  static std::mutex getopt_mutex;
  const std::scoped_lock lock(getopt_mutex);
  flags.push_back("--model=" + model);
  EngineOptions options = read_engine_flags(std::move(flags));
  if (!options.adapters.empty()) fail_usage("--lora-modules: this library's calls cannot pick an adapter. Merge it");
  return options;
}

Json body_of(const GenerateOptions& options) {
  Json body = Json::object();
  if (options.max_tokens) body["max_tokens"] = *options.max_tokens;
  if (options.temperature) body["temperature"] = *options.temperature;
  if (options.top_p) body["top_p"] = *options.top_p;
  if (options.top_k) body["top_k"] = *options.top_k;
  if (options.seed) body["seed"] = *options.seed;
  if (!options.stop.empty()) body["stop"] = options.stop;
  if (!options.json_schema.empty()) body["guided_json"] = options.json_schema;
  return body;
}

Event event_of(const Answer& answer) { return std::get<CallResult>(answer.value).choices().front(); }

Completion completion_of(const Answer& answer) {
  Event event = event_of(answer);
  return {std::move(event.text), std::move(event.tokens), std::string(openai_finish_reason(event.finish))};
}

}  // namespace

class LLM::State {
 public:
  explicit State(const EngineOptions& options)
      : answerer(make_engine_answerer(std::make_shared<Engine>(options), {})), parser_(*answerer->engine(), {}) {}

  Inquiry parse(Endpoint endpoint, const Json& body, uint64_t number) const {
    Inquiry inquiry{std::move(parser_.parse(endpoint, body, number).requests.front())};
    // OpenAI's completions would stop at 16.
    auto* task = std::get_if<Generate>(&std::get<Request>(inquiry.what).task);
    if (task != nullptr && !body.contains("max_tokens")) task->max_tokens.reset();
    return inquiry;
  }

  // Makes an inquiry of each input and its number, and converts each one's answer.
  template <typename Input, typename Ask, typename Convert>
  auto run(const std::vector<Input>& inputs, const Ask& ask, const Convert& convert) {
    return with_standard_errors([&] {
      std::vector<decltype(convert(Answer()))> results(inputs.size());
      const uint64_t first_number = next_number_.fetch_add(inputs.size());
      const auto blame = [](size_t at, const Error& error) {
        return Error(fmt::format("input {}: {}", at, error.what()), error.kind());
      };
      Pump pump(*answerer);
      pump.run(inputs.size(), [&](size_t at) {
        try {
          pump.ask(ask(inputs[at], first_number + at), [&, at](const Answer& answer) {
            if (answer.error) throw blame(at, *answer.error);
            results[at] = convert(answer);
          });
        } catch (const Error& error) {
          throw blame(at, error);
        }
      });
      return results;
    });
  }

  const std::unique_ptr<Answerer> answerer;

 private:
  const RequestParser parser_;
  std::atomic<uint64_t> next_number_ = 0;
};

LLM::LLM(const std::string& model, const std::vector<std::string>& flags)
    : state_(with_standard_errors([&] { return std::make_unique<State>(options_of(model, flags)); })) {}

LLM::LLM(LLM&&) noexcept = default;
LLM& LLM::operator=(LLM&&) noexcept = default;
LLM::~LLM() = default;

std::vector<Completion> LLM::generate(const std::vector<std::string>& prompts, const GenerateOptions& options) {
  const auto ask = [&](const std::string& prompt, uint64_t number) {
    Json body = body_of(options);
    body["prompt"] = prompt;
    return state_->parse(Endpoint::completions, body, number);
  };
  return state_->run(prompts, ask, completion_of);
}

std::vector<Completion> LLM::chat(const std::vector<std::vector<Message>>& conversations,
                                  const GenerateOptions& options) {
  const auto ask = [&](const std::vector<Message>& conversation, uint64_t number) {
    Json body = body_of(options);
    Json& messages = body["messages"] = Json::array();
    for (const Message& turn : conversation) messages.push_back({{"role", turn.role}, {"content", turn.content}});
    return state_->parse(Endpoint::chat, body, number);
  };
  return state_->run(conversations, ask, completion_of);
}

std::vector<Classification> LLM::classify(const std::vector<std::string>& prompts,
                                          const std::vector<std::string>& labels) {
  if (labels.size() < 2) throw std::invalid_argument("classify needs two labels or more");
  const auto question =
      std::make_shared<Question>(Question{.wanted = Wanted::label, .prompt = PromptTemplate("{text}")});
  for (const std::string& label : labels) question->labels.push_back({label});
  with_standard_errors([&] { state_->answerer->check(question); });
  return state_->run(
      prompts, [&](const std::string& text, uint64_t) { return Inquiry{RowInquiry{question, {text}}}; },
      [](const Answer& answer) {
        return Classification{answer_text(answer), static_cast<float>(answer.confidence.value())};
      });
}

std::vector<std::vector<float>> LLM::embed(const std::vector<std::string>& texts, const EmbedOptions& options) {
  const auto ask = [&](const std::string& text, uint64_t number) {
    Json body = {{"input", text}};
    if (!options.pooling.empty()) body["pooling"] = options.pooling;
    return state_->parse(Endpoint::embeddings, body, number);
  };
  return state_->run(texts, ask, [](const Answer& answer) { return event_of(answer).embedding; });
}

}  // namespace millrace
