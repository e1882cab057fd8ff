// A question for a model that writes: a text, JSON, or the likeliest of some labels.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "ask/cuts.h"
#include "ask/engine_question.h"
#include "base/decimal.h"
#include "base/json.h"
#include "base/names.h"
#include "grammar/grammar.h"
#include "io/digest.h"
#include "openai/logprobs.h"
#include "text/text_model.h"

namespace millrace {
namespace {

class ChatQuestion final : public EngineQuestion {
 public:
  ChatQuestion(Question question, EngineView engine, std::optional<int64_t> now);

  PreparedRow prepare(std::vector<std::string> values, uint64_t number) const override;
  Request after_reasoning(Request first, const Event& reasoning, Answer& answer) const override;
  void conclude(Event event, Answer& answer) const override;
  std::vector<Request> lessons() const override;
  void learn(std::span<const Event> events) override;

 private:
  void ask_for_label();
  void ask_for_text();
  std::vector<Token> encode(std::span<const std::string> values) const;
  void make_fit(std::vector<std::string>& values, PreparedRow& row) const;
  void set_answer_task(Request& request) const;
  Generate reasoning_task(std::span<const Token> prompt) const;
  int room_left(std::span<const Token> tokens) const {
    return engine_.info().max_model_len - static_cast<int>(tokens.size());
  }

  Question question_;
  EngineView engine_;
  std::optional<int64_t> now_;
  int adapter_;
  int thinking_tokens_ = 0;
  int answer_room_ = 0;  // The most that an answer takes.
  int needed_room_ = 0;  // A row that leaves fewer tokens fails.
  int wanted_room_ = 0;  // Shortening or splitting a row makes this much.
  decltype(Request::task) task_;
  LinearHead calibration_;
};

ChatQuestion::ChatQuestion(Question question, EngineView engine, std::optional<int64_t> now)
    : question_(std::move(question)),
      engine_(std::move(engine)),
      now_(now),
      adapter_(adapter_index(engine_.options(), question_.adapter)) {
  const std::string& model = engine_.options().model;
  const TextModel* text = engine_.text().get();
  if (question_.thinking_tokens > 0 && !text->thinking())
    fail_usage("--thinking needs a model that can reason, and the chat template of {} has no marks for it", model);
  thinking_tokens_ =
      question_.thinking_tokens == 0 && text->asks_for_thinking() ? kUsualThinkingTokens : question_.thinking_tokens;
  if (thinking_tokens_ > 0 && !question_.calibration.empty()) fail_usage("--calibrate cannot go with --thinking");
  question_.generates() ? ask_for_text() : ask_for_label();
  wanted_room_ = answer_room_ + thinking_tokens_;
  if (thinking_tokens_ > 0) needed_room_ += 1 + static_cast<int>(text->thinking()->closing.size());

  // This also finds a template that takes no system message, or a model that has no template.
  const std::vector<Token> bare = encode(std::vector<std::string>(question_.prompt.names().size(), "x"));
  if (room_left(bare) < needed_room_) {
    fail(
        "no row can fit: the prompt's own text takes {} tokens and the answer {}, and the context holds {}. Shorten "
        "the prompt, lower --max-tokens or raise --max-model-len.",
        bare.size(), needed_room_, engine_.info().max_model_len);
  }
  wanted_room_ = std::max(needed_room_, std::min(wanted_room_, room_left(bare) / 4));
}

void ChatQuestion::ask_for_label() {
  std::vector<std::vector<Token>> labels;
  std::map<std::vector<Token>, std::string_view> seen;
  for (const Label& label : question_.labels) {
    labels.push_back(engine_.text()->encode_label(label.name));
    if (const auto [other, is_new] = seen.emplace(labels.back(), label.name); !is_new) {
      fail_usage("the labels \"{}\" and \"{}\" are the same to this model's tokenizer", other->second, label.name);
    }
    needed_room_ = answer_room_ = std::max(needed_room_, static_cast<int>(labels.back().size()));
  }
  task_ = Choose{.labels = std::make_shared<const std::vector<std::vector<Token>>>(std::move(labels)),
                 .greedy = question_.greedy_labels,
                 .runner_up = question_.shows_runner_up,
                 .all_scores = question_.wanted == Wanted::label_scores || !question_.calibration.empty()};
}

void ChatQuestion::ask_for_text() {
  Generate generate{.sampling = engine_.info().default_sampling,
                    .stop = question_.stop,
                    .ignore_eos = question_.ignore_eos,
                    .stop_on_repetition = question_.stop_on_repetition};
  generate.sampling.temperature = question_.temperature;
  generate.sampling.top_p = question_.top_p.value_or(generate.sampling.top_p);
  if (question_.wanted == Wanted::object)
    generate.grammar = std::make_shared<const Grammar>(Constraint{.source = question_.schema}, engine_.text());
  if (!question_.regex.empty())
    generate.grammar =
        std::make_shared<const Grammar>(Constraint{Constraint::Kind::regex, question_.regex}, engine_.text());
  task_ = std::move(generate);
  needed_room_ = question_.max_tokens.value_or(1);
  answer_room_ = question_.max_tokens.value_or(kUsualMaxTokens);
}

std::vector<Token> ChatQuestion::encode(std::span<const std::string> values) const {
  const bool thinks = thinking_tokens_ > 0;
  return engine_.text()->encode_chat(question_.messages(values),
                                     {.disable_thinking = !thinks, .open_thinking = thinks, .now = now_});
}

PreparedRow ChatQuestion::prepare(std::vector<std::string> values, uint64_t number) const {
  PreparedRow row{.request = {.prompt = encode(values), .adapter = adapter_, .number = number}};
  const std::vector<Token>& prompt = row.request.prompt;
  if (room_left(prompt) < wanted_room_ && question_.overflow != Overflow::fail) make_fit(values, row);
  if (row.cuts) return row;
  if (room_left(prompt) < needed_room_) {
    const char* remedy = question_.overflow == Overflow::fail ? "--truncate COLUMN shortens such rows."
                                                              : "Even emptying its long column does not make it fit.";
    throw TextTooLong(
        fmt::format("the row is too long: its prompt has {} tokens, the answer needs {}, and the context holds {}. {}",
                    prompt.size(), needed_room_, engine_.info().max_model_len, remedy),
        "", static_cast<int>(prompt.size()));
  }
  row.reasons_first = thinking_tokens_ > 0;
  if (row.reasons_first) {
    row.request.task = reasoning_task(prompt);
  } else {
    set_answer_task(row.request);
  }
  return row;
}

// Cutting text, not tokens, leaves the template and the rest of the prompt whole.
void ChatQuestion::make_fit(std::vector<std::string>& values, PreparedRow& row) const {
  const std::string whole = values[question_.shortened.front()];
  const auto encode_with = [&](std::string_view part) {
    for (const size_t placeholder : question_.shortened) values[placeholder] = part;
    return encode(values);
  };
  const Fits fits = [&](std::string_view part) { return room_left(encode_with(part)) >= wanted_room_; };
  if (!fits("")) return;
  const size_t guess = size_t{2} * engine_.info().max_model_len;
  if (question_.overflow == Overflow::truncate) {
    row.request.prompt = encode_with(std::string_view(whole).substr(0, longest_fitting_start(whole, guess, fits)));
    row.truncated = true;
  } else if (std::vector<uint32_t> starts = find_cuts(whole, guess, fits); !starts.empty()) {
    row.cuts = Cuts{std::move(starts)};
  }
}

void ChatQuestion::set_answer_task(Request& request) const {
  request.task = task_;
  if (auto* generate = std::get_if<Generate>(&request.task))
    generate->max_tokens = std::min(answer_room_, room_left(request.prompt));
}

// Greedy reasoning tends to go round in circles. Its draws follow from the prompt, so equal rows still agree.
Generate ChatQuestion::reasoning_task(std::span<const Token> prompt) const {
  const Thinking& marks = *engine_.text()->thinking();
  const int spare = room_left(prompt) - static_cast<int>(marks.closing.size());
  const int kept =
      std::max(needed_room_ - 1 - static_cast<int>(marks.closing.size()), std::min(answer_room_, spare / 4));
  Generate task{.sampling = engine_.info().default_sampling,
                .max_tokens = std::clamp(spare - kept, 1, thinking_tokens_),
                .skip_special_tokens = false};
  if (question_.samples()) {
    task.sampling.temperature = question_.temperature;
    task.sampling.top_p = question_.top_p.value_or(task.sampling.top_p);
  } else {
    task.sampling.seed = checksum_of({reinterpret_cast<const char*>(prompt.data()), prompt.size_bytes()});
  }
  if (marks.close_token) {
    task.stop_tokens = {*marks.close_token};
  } else {
    task.stop = {marks.close};
  }
  return task;
}

Request ChatQuestion::after_reasoning(Request first, const Event& reasoning, Answer& answer) const {
  const TextModel& text = *engine_.text();
  answer.reasoning = trim_spaces(reasoning.text);
  answer.reasoning_tokens = std::ssize(reasoning.tokens);
  first.prompt.insert(first.prompt.end(), reasoning.tokens.begin(), reasoning.tokens.end());
  if (std::ranges::count(text.stop_tokens(), first.prompt.back()) > 0) first.prompt.pop_back();
  text.close_thinking(first.prompt);
  set_answer_task(first);
  return first;
}

void ChatQuestion::conclude(Event event, Answer& answer) const {
  if (question_.wanted == Wanted::label) {
    if (event.labels_probability) answer.labels_probability = *event.labels_probability;
    if (!calibration_.empty()) return pick_label(question_, calibration_, std::move(event.label_logprobs), answer);
    answer.value = question_.labels.at(event.label).name;
    answer.confidence = shortest_decimal(event.confidence);
    if (question_.shows_runner_up)
      answer.runner_up = {question_.labels.at(event.runner_up).name, shortest_decimal(event.runner_up_confidence)};
  } else if (question_.wanted == Wanted::label_scores) {
    answer.value = std::move(event.label_logprobs);
  } else if (question_.wanted == Wanted::object) {
    require_whole("JSON", event.finish, event.tokens.size());
    answer.has_cut_string = event.has_cut_string;
    answer.value = JsonText{on_one_line(trim_spaces(event.text))};
  } else {
    if (!question_.regex.empty()) require_whole("answer", event.finish, event.tokens.size());
    answer.value = std::move(event.text);
    answer.finish = event.finish;
  }
}

std::vector<Request> ChatQuestion::lessons() const {
  std::vector<Request> requests;
  const Question whole{.prompt = PromptTemplate("{text}"),
                       .system = question_.system,
                       .examples = question_.examples,
                       .labels = question_.labels};
  for (const Example& row : question_.calibration) {
    const Json messages = whole.messages({&row.prompt, 1});
    requests.push_back(
        {engine_.text()->encode_chat(messages, {.disable_thinking = true, .now = now_}), task_, adapter_});
    if (room_left(requests.back().prompt) < needed_room_)
      fail("--calibrate: row {} is too long for the context", requests.size());
  }
  return requests;
}

void ChatQuestion::learn(std::span<const Event> events) {
  FeatureRows scores;
  for (const Event& event : events) scores.add(event.label_logprobs);
  calibration_ = calibrate_scores(scores, labels_of_examples(question_, question_.calibration));
}

}  // namespace

std::unique_ptr<EngineQuestion> make_chat_question(Question question, const EngineView& engine,
                                                   std::optional<int64_t> now) {
  return std::make_unique<ChatQuestion>(std::move(question), engine, now);
}

}  // namespace millrace
