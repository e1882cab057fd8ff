#include "ask/engine_question.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "ask/cuts.h"
#include "base/json.h"
#include "base/names.h"
#include "grammar/grammar.h"
#include "io/digest.h"
#include "openai/logprobs.h"
#include "text/text_model.h"

namespace millrace {

EngineQuestion::EngineQuestion(Question question, EngineView engine, std::optional<int64_t> now)
    : question_(std::move(question)),
      engine_(std::move(engine)),
      now_(now),
      adapter_(adapter_index(engine_.options(), question_.adapter)) {
  const std::string& model = engine_.options().model;
  const TextModel* text = engine_.text().get();
  if (text == nullptr) fail("--prompt needs a tokenizer, and {} has none", model);
  if (question_.wanted == Wanted::vector) {
    check_pooled_use(engine_, PooledUse::vector, {.pooling = question_.pooling});
    task_ = Embed{question_.pooling.value_or(Pooling::last)};
  } else {
    if (!engine_.info().can_generate) fail("{} has no output head: it can only --embed", model);
    if (question_.thinking_tokens > 0 && !text->thinking())
      fail_usage("--thinking needs a model that can reason, and the chat template of {} has no marks for it", model);
    thinking_tokens_ =
        question_.thinking_tokens == 0 && text->asks_for_thinking() ? kUsualThinkingTokens : question_.thinking_tokens;
    question_.wanted == Wanted::label ? ask_for_label() : ask_for_text();
  }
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

void EngineQuestion::ask_for_label() {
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
                 .greedy = question_.greedy_labels};
}

void EngineQuestion::ask_for_text() {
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

std::vector<Token> EngineQuestion::encode(std::span<const std::string> values) const {
  if (question_.wanted == Wanted::vector) return engine_.text()->encode_document(question_.prompt.fill(values));
  const bool thinks = thinking_tokens_ > 0;
  return engine_.text()->encode_chat(question_.messages(values),
                                     {.disable_thinking = !thinks, .open_thinking = thinks, .now = now_});
}

PreparedRow EngineQuestion::prepare(std::vector<std::string> values, uint64_t number) const {
  PreparedRow row{.request = {.prompt = encode(values), .adapter = adapter_, .number = number}};
  const std::vector<Token>& prompt = row.request.prompt;
  if (room_left(prompt) < wanted_room_ && question_.overflow != Overflow::fail) make_fit(values, row);
  if (row.cuts) return row;
  if (room_left(prompt) < needed_room_) {
    const char* remedy = question_.overflow == Overflow::fail ? "--truncate COLUMN shortens such rows."
                                                              : "Even emptying its long column does not make it fit.";
    throw RowTooLong(
        fmt::format("the row is too long: its prompt has {} tokens, the answer needs {}, and the context holds {}. {}",
                    prompt.size(), needed_room_, engine_.info().max_model_len, remedy),
        static_cast<int>(prompt.size()));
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
void EngineQuestion::make_fit(std::vector<std::string>& values, PreparedRow& row) const {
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

void EngineQuestion::set_answer_task(Request& request) const {
  request.task = task_;
  if (auto* generate = std::get_if<Generate>(&request.task))
    generate->max_tokens = std::min(answer_room_, room_left(request.prompt));
}

// Greedy reasoning tends to go round in circles. Its draws follow from the prompt, so equal rows still agree.
Generate EngineQuestion::reasoning_task(std::span<const Token> prompt) const {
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

Request EngineQuestion::after_reasoning(Request first, const Event& reasoning, Answer& answer) const {
  const TextModel& text = *engine_.text();
  answer.reasoning = trim_spaces(reasoning.text);
  answer.reasoning_tokens = std::ssize(reasoning.tokens);
  first.prompt.insert(first.prompt.end(), reasoning.tokens.begin(), reasoning.tokens.end());
  if (std::ranges::count(text.stop_tokens(), first.prompt.back()) > 0) first.prompt.pop_back();
  text.close_thinking(first.prompt);
  set_answer_task(first);
  return first;
}

void EngineQuestion::conclude(Event event, Answer& answer) const {
  if (question_.wanted == Wanted::label) {
    answer.value = question_.labels.at(event.label).name;
    answer.confidence = shortest_decimal(event.confidence);
  } else if (question_.wanted == Wanted::vector) {
    answer.value = std::move(event.embedding);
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

}  // namespace millrace
