// The public C++ API, on the request parser and the table questions that the commands use.
#include <fmt/format.h>

#include <atomic>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <stdexcept>
#include <utility>

#include "base/json.h"
#include "cli/engine_flags.h"
#include "engine/engine.h"
#include "job/job.h"
#include "job/table/table_question.h"
#include "millrace/millrace.h"
#include "openai/request_parser.h"
#include "openai/response.h"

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

Completion completion_of(Event event) {
  return {std::move(event.text), std::move(event.tokens), std::string(openai_finish_reason(event.finish))};
}

}  // namespace

class LLM::State {
 public:
  explicit State(const EngineOptions& options) : engine(options), parser_(engine, {}) {}

  Request parse(Endpoint endpoint, const Json& body) {
    Request request = std::move(parser_.parse(endpoint, body, next_number_++).requests.front());
    // OpenAI's completions would stop at 16.
    if (auto* task = std::get_if<Generate>(&request.task); task && !body.contains("max_tokens")) {
      task->max_tokens.reset();
    }
    return request;
  }

  // Makes a request of each input, with a bounded number under way, and converts each one's only event.
  template <typename Input, typename Ask, typename Convert>
  auto run(const std::vector<Input>& inputs, const Ask& ask, const Convert& convert) {
    return with_standard_errors([&] {
      std::vector<decltype(convert(Event()))> results;
      std::deque<std::pair<RequestId, std::future<Event>>> running;
      const size_t window = size_t{16} * engine.info().max_num_seqs;
      size_t at = 0;
      try {
        while (results.size() < inputs.size()) {
          at = results.size() + running.size();
          if (at < inputs.size() && running.size() < window) {
            running.push_back(submit(ask(inputs[at])));
            continue;
          }
          at = results.size();
          Event event = running.front().second.get();
          running.pop_front();
          if (event.error) throw Error(*event.error);
          results.push_back(convert(std::move(event)));
        }
      } catch (const Error& error) {
        for (const auto& [id, future] : running) engine.cancel(id);
        throw Error(fmt::format("input {}: {}", at, error.what()), error.kind());
      }
      return results;
    });
  }

  Engine engine;

 private:
  std::pair<RequestId, std::future<Event>> submit(Request request) {
    const auto promise = std::make_shared<std::promise<Event>>();
    std::future<Event> future = promise->get_future();
    const auto sink = [promise](Event event) { promise->set_value(std::move(event)); };
    return {engine.submit(std::move(request), sink), std::move(future)};
  }

  const RequestParser parser_;
  std::atomic<uint64_t> next_number_ = 0;
};

LLM::LLM(const std::string& model, const std::vector<std::string>& flags)
    : state_(with_standard_errors([&] { return std::make_unique<State>(options_of(model, flags)); })) {}

LLM::LLM(LLM&&) noexcept = default;
LLM& LLM::operator=(LLM&&) noexcept = default;
LLM::~LLM() = default;

std::vector<Completion> LLM::generate(const std::vector<std::string>& prompts, const GenerateOptions& options) {
  Json body = body_of(options);
  const auto ask = [&](const std::string& prompt) {
    body["prompt"] = prompt;
    return state_->parse(Endpoint::completions, body);
  };
  return state_->run(prompts, ask, completion_of);
}

std::vector<Completion> LLM::chat(const std::vector<std::vector<Message>>& conversations,
                                  const GenerateOptions& options) {
  Json body = body_of(options);
  const auto ask = [&](const std::vector<Message>& conversation) {
    Json& messages = body["messages"] = Json::array();
    for (const Message& turn : conversation) messages.push_back({{"role", turn.role}, {"content", turn.content}});
    return state_->parse(Endpoint::chat, body);
  };
  return state_->run(conversations, ask, completion_of);
}

std::vector<Classification> LLM::classify(const std::vector<std::string>& prompts,
                                          const std::vector<std::string>& labels) {
  if (labels.size() < 2) throw std::invalid_argument("classify needs two labels or more");
  const JobSpec spec{.engine = state_->engine.options(), .table = TableSpec{.prompt = "{text}", .labels = labels}};
  const PromptTemplate prompt(spec.table->prompt, {});
  const TableQuestion question =
      with_standard_errors([&] { return TableQuestion(spec, prompt, {}, state_->engine, new_job_stamp(spec.engine)); });
  return state_->run(
      prompts, [&](const std::string& text) { return std::move(question.prepare({text}, 0).call.requests.front()); },
      [&](const Event& event) { return Classification{labels.at(event.label), event.confidence}; });
}

std::vector<std::vector<float>> LLM::embed(const std::vector<std::string>& texts) {
  return state_->run(
      texts, [&](const std::string& text) { return state_->parse(Endpoint::embeddings, Json{{"input", text}}); },
      [](Event event) { return std::move(event.embedding); });
}

}  // namespace millrace
