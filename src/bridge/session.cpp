#include "bridge/session.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <utility>

#include "base/json.h"
#include "bridge/messages.h"
#include "engine/engine.h"
#include "job/job.h"
#include "job/table/table_question.h"
#include "openai/request_parser.h"

namespace millrace {
namespace {

using MessageId = int64_t;

std::vector<size_t> placeholders_to_shorten(const PromptTemplate& prompt, const std::string& column,
                                            const Json& opening) {
  if (opening.contains("shortened")) return opening["shortened"].get<std::vector<size_t>>();
  std::vector<size_t> found;
  for (size_t i = 0; i < prompt.names().size(); ++i) {
    if (prompt.names()[i] == column) found.push_back(i);
  }
  if (found.empty() && !column.empty()) fail_usage("truncate is \"{}\", which the prompt does not use", column);
  return found;
}

}  // namespace

struct OpenQuestion {
  OpenQuestion(JobSpec given, const Json& opening, const Engine& engine, const JobStamp& stamp)
      : spec(std::move(given)),
        prompt(spec.table->prompt, spec.table->labels),
        question(spec, prompt, placeholders_to_shorten(prompt, spec.table->truncate_column, opening), engine, stamp) {}

  JobSpec spec;
  PromptTemplate prompt;
  TableQuestion question;
};

// Replies are worded when they are sent, which keeps that work off the engine's threads.
struct PendingReply {
  MessageId id = 0;
  std::function<Json()> result;  // May throw the Error to send instead.
};

// Shared with the engine's sinks, which may outlive the session.
struct Outbox {
  void push(PendingReply reply) {
    const std::scoped_lock lock(mutex);
    running.erase(reply.id);
    replies.push_back(std::move(reply));
    arrived.notify_one();
  }

  std::mutex mutex;
  std::condition_variable_any arrived;
  std::deque<PendingReply> replies;
  std::unordered_map<MessageId, RequestId> running;
};

class Session::State {
 public:
  State(Engine& engine, std::function<void(const Json&)> send)
      : engine_(engine),
        parser_(engine, {.check_model_name = true}),
        send_(std::move(send)),
        sender_([this](const std::stop_token& stop) { send_replies(stop); }) {}

  void receive(const std::string& line) {
    size_t end = 0;
    const MessageId id = std::stoll(line, &end);
    try {
      const Json message = parse_json(std::string_view(line).substr(end), "the input", ErrorKind::invalid_request);
      const auto op = message.at("op").get<std::string>();
      if (op == "call") return call(id, message);
      if (op == "open") return open(id, message);
      if (op == "row") return ask(id, message);
      MILLRACE_CHECK(op == "cancel");
      cancel(id);
    } catch (const Error& error) {
      refuse(id, error);
    } catch (const Json::exception& error) {
      refuse(id, Error(error.what(), ErrorKind::usage));
    }
  }

 private:
  using Conclude = std::function<Json(const PreparedRow&, const CallResult&)>;

  void refuse(MessageId id, const Error& error) {
    outbox_->push({id, [error]() -> Json { throw error; }});
  }

  void call(MessageId id, const Json& message) {
    const Endpoint endpoint = find_endpoint(message.at("url").get<std::string>()).value();
    const Json& body = message.at("body");
    PreparedRow prepared{parser_.parse(endpoint, body, message.at("number").get<uint64_t>())};
    MILLRACE_CHECK(prepared.call.requests.size() == 1);
    // Two things that vLLM's Python API can say and OpenAI's cannot.
    if (auto* task = std::get_if<Generate>(&prepared.call.requests.front().task)) {
      if (!body.contains("max_tokens")) task->max_tokens.reset();
      if (message.contains("prompt_logprobs")) task->prompt_logprobs = message["prompt_logprobs"].get<int>();
    }
    submit(id, std::move(prepared),
           [](const PreparedRow& row, const CallResult& answer) { return call_message(row.call, answer); });
  }

  void open(MessageId id, const Json& message) {
    try {
      JobSpec spec = read_question_message(message.at("question"));
      spec.engine = engine_.options();
      JobStamp stamp = new_job_stamp(spec.engine);
      stamp.template_time = message.value("now", stamp.template_time);
      const auto opened = std::make_shared<const OpenQuestion>(std::move(spec), message, engine_, stamp);
      questions_[id] = opened;
      outbox_->push({id, [opened] { return Json(opened->prompt.names()); }});
    } catch (const Error& error) {
      fail_usage("{}", error.what());  // The caller is at fault, and the engine goes on.
    }
  }

  void ask(MessageId id, const Json& message) {
    const std::shared_ptr<const OpenQuestion> opened = questions_.at(message.at("question").get<MessageId>());
    auto values = message.at("values").get<std::vector<std::string>>();
    MILLRACE_CHECK(values.size() == opened->prompt.names().size());
    PreparedRow prepared = opened->question.prepare(std::move(values), message.at("number").get<RowNumber>());
    submit(id, std::move(prepared), [opened](const PreparedRow& row, const CallResult& answer) {
      return row_message({opened->question.conclude(row, answer), answer.usage()}, !opened->spec.table->schema.empty());
    });
  }

  void submit(MessageId id, PreparedRow prepared, Conclude conclude) {
    const auto row = std::make_shared<const PreparedRow>(std::move(prepared));
    const auto answer = std::make_shared<CallResult>(row->call.requests);
    const PendingReply reply{id, [row, answer, conclude = std::move(conclude)] {
                               if (answer->error()) throw Error(*answer->error());
                               return conclude(*row, *answer);
                             }};
    std::unique_lock lock(outbox_->mutex);
    outbox_->running[id] = 0;  // The answer may come before submit() has returned.
    lock.unlock();
    const RequestId running =
        engine_.submit(row->call.requests.front(), [outbox = outbox_, answer, reply](Event event) {
          if (event.finish != FinishReason::cancelled && answer->add(0, std::move(event))) outbox->push(reply);
        });
    lock.lock();
    if (const auto entry = outbox_->running.find(id); entry != outbox_->running.end()) entry->second = running;
  }

  void cancel(MessageId id) {
    questions_.erase(id);
    std::unique_lock lock(outbox_->mutex);
    const auto entry = outbox_->running.extract(id);
    lock.unlock();
    if (entry) engine_.cancel(entry.mapped());
  }

  void send_replies(const std::stop_token& stop) {
    std::unique_lock lock(outbox_->mutex);
    while (outbox_->arrived.wait(lock, stop, [this] { return !outbox_->replies.empty(); })) {
      const PendingReply reply = std::move(outbox_->replies.front());
      outbox_->replies.pop_front();
      lock.unlock();
      Json message;
      message["id"] = reply.id;
      try {
        Json result = reply.result();
        message["result"] = std::move(result);
      } catch (const Error& error) {
        message["error"] = error_message(error);
      }
      send_(message);
      lock.lock();
    }
  }

  Engine& engine_;
  const RequestParser parser_;
  const std::function<void(const Json&)> send_;
  const std::shared_ptr<Outbox> outbox_ = std::make_shared<Outbox>();
  std::unordered_map<MessageId, std::shared_ptr<const OpenQuestion>> questions_;
  std::jthread sender_;
};

Session::Session(Engine& engine, std::function<void(const Json&)> send)
    : state_(std::make_unique<State>(engine, std::move(send))) {}

Session::~Session() = default;

void Session::receive(const std::string& line) { state_->receive(line); }

}  // namespace millrace
