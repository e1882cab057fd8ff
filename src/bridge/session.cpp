#include "bridge/session.h"

#include <algorithm>
#include <utility>

#include "ask/engine_answerer.h"
#include "base/json.h"
#include "bridge/messages.h"

namespace millrace {

Session::Session(Engine& engine, std::optional<int64_t> now, std::function<void(const Json&)> send)
    : parser_(engine, {.limits_logprobs = false, .check_model_name = true}),
      send_(std::move(send)),
      answerer_(make_engine_answerer(engine, {.calls = {.now = now}})),
      pump_(*answerer_) {}

void Session::receive(const std::string& line) {
  size_t end = 0;
  const MessageId id = std::stoll(line, &end);
  try {
    const Json message = parse_json(std::string_view(line).substr(end), "the input", ErrorKind::invalid_request);
    const auto op = message.at("op").get<std::string>();
    if (op == "call") return call(id, message);
    if (op == "open") return open(id, message);
    if (op == "cancel") return cancel(id);
    RowInquiry row{questions_.at(message.at("question").get<MessageId>()),
                   message.at("values").get<std::vector<std::string>>()};
    MILLRACE_CHECK(row.values.size() == row.question->placeholders().size());
    ask(id, {std::move(row), message.at("number").get<uint64_t>()}, encode_answer);
  } catch (const Error& error) {
    reply(id, "error", error_message(error));
  } catch (const Json::exception& error) {
    reply(id, "error", error_message(Error(error.what(), ErrorKind::usage)));
  }
}

void Session::call(MessageId id, const Json& message) {
  const Endpoint endpoint = find_endpoint(message.at("url").get<std::string>()).value();
  const Json& body = message.at("body");
  const auto parsed = std::make_shared<Call>(parser_.parse(endpoint, body, message.at("number").get<uint64_t>()));
  MILLRACE_CHECK(parsed->requests.size() == 1);
  Request& request = parsed->requests.front();
  // What vLLM's Python API can say and OpenAI's cannot.
  if (auto* task = std::get_if<Generate>(&request.task)) {
    const int room = answerer_->engine()->info().max_model_len - static_cast<int>(request.prompt.size());
    if (!body.contains("max_tokens")) task->max_tokens.reset();
    if (message.contains("usual_limit"))
      task->max_tokens = std::max({1, task->min_tokens, std::min(kUsualMaxTokens, room)});
    if (message.contains("prompt_logprobs")) task->prompt_logprobs = message["prompt_logprobs"].get<int>();
  }
  ask(id, {request},
      [parsed](const Answer& answer) { return call_message(*parsed, std::get<CallResult>(answer.value)); });
}

void Session::open(MessageId id, const Json& message) {
  try {
    const auto question =
        std::make_shared<const Question>(message.contains("settings") ? read_question_settings(message["settings"])
                                                                      : read_question_json(message.at("question")));
    answerer_->check(question);
    questions_[id] = question;
    reply(id, "result", question->placeholders());
  } catch (const Error& error) {
    fail_usage("{}", error.what());  // The caller is at fault, and the engine goes on.
  }
}

void Session::ask(MessageId id, Inquiry inquiry, std::function<Json(const Answer&)> word) {
  std::unique_lock lock(mutex_);
  running_[id] = 0;  // The answer may come before its ticket.
  lock.unlock();
  const Pump::Ticket ticket = pump_.ask(std::move(inquiry), [this, id, word = std::move(word)](const Answer& answer) {
    {
      const std::scoped_lock ending(mutex_);
      running_.erase(id);
    }
    answer.error ? reply(id, "error", error_message(*answer.error)) : reply(id, "result", word(answer));
  });
  lock.lock();
  if (const auto entry = running_.find(id); entry != running_.end()) entry->second = ticket;
}

void Session::cancel(MessageId id) {
  questions_.erase(id);
  std::unique_lock lock(mutex_);
  const auto entry = running_.extract(id);
  lock.unlock();
  if (entry) pump_.cancel(entry.mapped());
}

void Session::reply(MessageId id, const char* kind, Json content) {
  Json message = {{"id", id}};
  message[kind] = std::move(content);
  const std::scoped_lock lock(sending_);
  send_(message);
}

}  // namespace millrace
