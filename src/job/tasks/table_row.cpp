#include "job/tasks/table_row.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/json.h"
#include "base/names.h"

namespace millrace {
namespace {

using ColumnState = ColumnResult::State;

constexpr int kMostReduceRounds = 12;

std::string vector_json(std::span<const float> vector) {
  std::string json = "[";
  for (const float value : vector) {
    const size_t start = json.size();
    fmt::format_to(std::back_inserter(json), "{}", value);
    json += json.find_first_of(".e", start) == json.npos ? ".0," : ",";
  }
  return json.substr(0, std::max<size_t>(json.size() - 1, 1)) + "]";
}

bool condition_holds(const Condition& condition, const Reference& tested, std::string_view value) {
  if (!condition.any_of.empty()) {
    return std::ranges::any_of(condition.any_of, [&](const std::string& wanted) {
      return value == wanted || (!tested.field && is_same_spelling(trim_spaces(value), wanted));
    });
  }
  value = trim_spaces(value);
  if (value.empty()) return false;
  double number = 0;
  const auto [end, error] =
      std::from_chars(value.data() + (value.starts_with('+') ? 1 : 0), value.data() + value.size(), number);
  if (error != std::errc() || end != value.data() + value.size())
    fail_request("", "{} is not a number, which `when` needs", json_string(tested.name));
  return (!condition.above || number > *condition.above) && (!condition.below || number < *condition.below);
}

std::vector<std::string> cut_into_parts(const std::string& text, const Cuts& cuts) {
  std::vector<std::string> parts;
  size_t start = 0;
  for (const size_t end : cuts.starts) {
    if (end <= start || end >= text.size())
      fail_request("", "the stored cuts of this row do not fit it. --fresh makes them again");
    parts.push_back(text.substr(start, end - start));
    start = end;
  }
  parts.push_back(text.substr(start));
  return parts;
}

class RowWalk {
 public:
  RowWalk(const ColumnPlan& plan, std::span<const ColumnKeys> keys, const TableRow& cells, RowNumber row, Trail& trail)
      : plan_(plan), keys_(keys), cells_(cells), row_(row), trail_(trail), results_(plan.columns.size()) {}

  std::vector<ColumnResult> walk() && {
    if (!cells_.problem.empty()) {
      trail_.error = Error(cells_.problem, ErrorKind::invalid_request);
      for (ColumnResult& result : results_) result.state = ColumnState::failed;
      return std::move(results_);
    }
    for (const size_t index : plan_.order) {
      ColumnResult& result = results_[index];
      try {
        result.state = answer_column(index, result);
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::invalid_request) throw;
        result = {.state = ColumnState::failed, .answer = {.error = error}};
      }
      if (!trail_.error) trail_.error = result.answer.error;
    }
    return std::move(results_);
  }

 private:
  // `waiting` or `failed` if the value depends on a column that is, and otherwise `done`.
  ColumnState state_of(const Reference& reference) {
    const ColumnState state = reference.field ? results_[reference.path.column].state : ColumnState::done;
    trail_.may_need_more |= state == ColumnState::waiting;
    return state == ColumnState::skipped || (state == ColumnState::waiting && trail_.imagines) ? ColumnState::done
                                                                                               : state;
  }

  std::string text_of(const Reference& reference) const {
    if (reference.field) {
      return json_value_text(
          nested_json(field_json(results_[reference.path.column], *reference.field), reference.path.keys));
    }
    std::optional<std::string> text = value_text(cells_, reference.path);
    if (!text) fail_request("", "the row has no value for {}", json_string(reference.name));
    return std::move(*text);
  }

  ColumnState test_conditions(const Column& column) {
    ColumnState verdict = ColumnState::done;
    for (size_t i = 0; i < column.tested.size(); ++i) {
      const Reference& tested = column.tested[i];
      const ColumnState state = state_of(tested);
      if (state != ColumnState::done) {
        verdict = verdict == ColumnState::waiting ? verdict : state;
      } else if (!tested.field || results_[tested.path.column].state != ColumnState::waiting) {
        const std::string value = tested.field ? text_of(tested) : value_text(cells_, tested.path).value_or("");
        if (!condition_holds(column.spec->when[i], tested, value)) return ColumnState::skipped;
      }
    }
    return verdict;
  }

  ColumnState answer_column(size_t index, ColumnResult& result) {
    const Column& column = plan_.columns[index];
    if (const ColumnState state = test_conditions(column); state != ColumnState::done) return state;
    for (const auto* references : {&column.values, &column.reduce_values}) {
      for (const Reference& reference : *references) {
        if (const ColumnState state = state_of(reference); state != ColumnState::done) return state;
      }
    }
    std::vector<std::string> values;
    values.reserve(column.values.size());
    for (const Reference& reference : column.values) values.push_back(text_of(reference));
    trail_.is_blank |=
        !values.empty() && column.after.empty() && std::ranges::all_of(values, &std::string_view::empty, trim_spaces);
    trail_.may_need_more |= column.reduce != nullptr;

    std::optional<Answer> answer = column.reduce           ? ask_in_parts(index, values, result.chunks)
                                   : column.proxy_question ? ask_in_cascade(index, values, result.is_proxys)
                                                           : ask(index, column.question, std::move(values));
    if (!answer) return ColumnState::waiting;
    result.answer = std::move(*answer);
    if (std::holds_alternative<std::vector<float>>(result.answer.value)) result.offset = trail_.uses.back().offset;
    return result.answer.error ? ColumnState::failed : ColumnState::done;
  }

  // Which of the rows that are alike this is.
  void add_place(const ColumnKeys& keys, Digester& digester) const {
    const auto repeat = keys.repeats.find(row_);
    digester.add(digest_of_roots(cells_, keys.roots).hex());
    digester.add_number(repeat != keys.repeats.end() ? repeat->second : 0);
  }

  Need need_for(size_t index, const QuestionPtr& question, std::vector<std::string> values) const {
    const Column& column = plan_.columns[index];
    const ColumnKeys& keys = keys_[index];
    const bool is_proxys = question == column.proxy_question;
    Digester digester;
    digester.add_number((is_proxys ? keys.proxy : keys.question).high);
    digester.add_number((is_proxys ? keys.proxy : keys.question).low);
    digester.add_part(question == column.reduce ? "reduce" : "");
    digester.add_part(question->prompt.fill(values));
    if (question->pair) digester.add_part(*question->second_text(values));
    if (question->samples()) add_place(keys, digester);
    AnswerKey key{digester.digest(), question->generates() ? question->max_tokens.value_or(-kUsualMaxTokens) : 0};
    if (question->overflow != Overflow::fail) {
      key.overflow = fmt::format("{}:{}", question->overflow == Overflow::split ? "split" : "truncate",
                                 fmt::join(question->shortened, ","));
    }
    const int max_tokens = std::abs(key.limit) + question->thinking_tokens;
    return {std::move(key),
            is_proxys ? column.proxy_model : column.model,
            {RowInquiry{question, std::move(values)}, row_},
            max_tokens};
  }

  std::optional<Answer> ask(size_t index, const QuestionPtr& question, std::vector<std::string> values) {
    return trail_.consult(need_for(index, question, std::move(values)));
  }

  std::optional<StoredAnswer> find_verdict(const std::string& cascade, const AnswerKey& key) const {
    if (trail_.store == nullptr) return std::nullopt;
    Lookup lookup = trail_.lookup;
    const CascadeRecord* record =
        trail_.store->history().cascade(cascade, std::max(lookup.floor, lookup.verdicts_floor), lookup.ceiling);
    if (record == nullptr) return std::nullopt;
    lookup.within = &record->verdicts;
    return trail_.store->find(key, lookup);
  }

  // The proxy's label if that is the verdict, and otherwise the model's. Without either, the row waits for a verdict.
  std::optional<Answer> ask_in_cascade(size_t index, const std::vector<std::string>& values, bool& is_proxys) {
    const Column& column = plan_.columns[index];
    Need need = need_for(index, column.question, values);
    Digester digester;
    digester.add_part(keys_[index].cascade);
    digester.add_part(need.key.question.hex());
    add_place(keys_[index], digester);
    const AnswerKey key{digester.digest()};
    std::optional<StoredAnswer> verdict = find_verdict(keys_[index].cascade, key);
    const auto proxy_need = [&] {
      return need_for(
          index, column.proxy_question,
          column.spec->cascade->proxy_chats ? values : std::vector{fmt::format("{}", fmt::join(values, "\n"))});
    };
    if (trail_.watched_column == index) trail_.watched = {key, verdict.has_value(), need, proxy_need()};

    is_proxys = verdict && !answer_text(verdict->answer).empty();
    if (verdict) trail_.uses.push_back({verdict->offset, true, is_proxys});
    if (is_proxys) return std::move(verdict->answer);
    const bool awaits_verdict = !verdict && trail_.lookup.starts_cascades;
    if (awaits_verdict && !trail_.imagines) need.model = kNoModel;
    std::optional<Answer> answer = trail_.consult(std::move(need));
    if (!answer && awaits_verdict && trail_.imagines) trail_.consult(proxy_need());
    return answer;
  }

  // The answers for all parts of the long value, with nothing for one that is yet to come.
  std::optional<std::vector<Answer>> ask_each(size_t index, const QuestionPtr& question,
                                              std::vector<std::string> values, const Cuts& cuts) {
    std::vector<Answer> answers;
    const size_t needs_before = trail_.needs.size();
    for (const std::string& part : cut_into_parts(values[question->shortened.front()], cuts)) {
      for (const size_t placeholder : question->shortened) values[placeholder] = part;
      std::optional<Answer> answer = ask(index, question, values);
      if (answer && answer->error) throw Error(*answer->error);
      // The context may be smaller than when the value was cut.
      const Cuts* finer = answer ? std::get_if<Cuts>(&answer->value) : nullptr;
      if (finer != nullptr) {
        std::ranges::move(ask_each(index, question, values, *finer).value_or(std::vector<Answer>()),
                          std::back_inserter(answers));
      } else if (answer) {
        answers.push_back(std::move(*answer));
      }
    }
    return trail_.needs.size() == needs_before ? std::optional(std::move(answers)) : std::nullopt;
  }

  std::optional<Answer> ask_in_parts(size_t index, std::vector<std::string> values, int& chunks) {
    const Column& column = plan_.columns[index];
    QuestionPtr question = column.question;
    bool was_cut_off = false;
    for (size_t round = 0, last_count = SIZE_MAX;; ++round, question = column.reduce) {
      std::optional<Answer> answer = ask(index, question, values);
      const Cuts* cuts = answer ? std::get_if<Cuts>(&answer->value) : nullptr;
      if (cuts == nullptr) {
        if (answer && was_cut_off) answer->finish = FinishReason::length;
        return answer;
      }
      if (cuts->starts.size() + 1 >= last_count || round == kMostReduceRounds) {
        fail_request(
            "",
            "the parts' answers do not get shorter as they are joined. Lower --max-tokens, or ask for shorter ones");
      }
      const std::optional<std::vector<Answer>> answers = ask_each(index, question, std::move(values), *cuts);
      if (!answers) return std::nullopt;
      last_count = answers->size();
      if (round == 0) chunks = static_cast<int>(last_count);
      std::string parts;
      for (const Answer& part : *answers) {
        (parts += parts.empty() ? "" : "\n\n") += trim_spaces(answer_text(part));
        was_cut_off |= part.finish == FinishReason::length;
      }
      values.clear();
      for (const Reference& reference : column.reduce_values)
        values.push_back(reference.name.empty() ? parts : text_of(reference));
    }
  }

  const ColumnPlan& plan_;
  std::span<const ColumnKeys> keys_;
  const TableRow& cells_;
  RowNumber row_;
  Trail& trail_;
  std::vector<ColumnResult> results_;
};

}  // namespace

Digest digest_of_roots(const TableRow& row, std::span<const ValuePath> roots) {
  Digester digester;
  for (const ValuePath& root : roots) digester.add_part(value_text(row, root).value_or(""));
  return digester.digest();
}

std::string field_json(const ColumnResult& result, Field field) {
  const Answer& answer = result.answer;
  if (result.state == ColumnState::failed && field == Field::truncated) return "false";
  if (field == Field::finish_reason && answer.error && answer.error->code() == "length") return R"("length")";
  if (result.state != ColumnState::done) return "";
  switch (field) {
    case Field::finish_reason:
      return json_string(finish_name(answer));
    case Field::confidence:
      return answer.confidence ? dump_json(*answer.confidence) : "";
    case Field::truncated:
      return answer.truncated ? "true" : "false";
    case Field::chunks:
      return std::to_string(result.chunks);
    case Field::reasoning:
      return json_string(answer.reasoning);
    case Field::answered_by:
      return result.is_proxys ? R"("proxy")" : R"("model")";
    case Field::runner_up:
      return answer.runner_up ? json_string(answer.runner_up->first) : "";
    case Field::runner_up_confidence:
      return answer.runner_up ? dump_json(answer.runner_up->second) : "";
    case Field::labels_probability:
      return answer.labels_probability ? dump_json(*answer.labels_probability) : "";
    case Field::value:
      break;
  }
  if (const auto* object = std::get_if<JsonText>(&answer.value)) return object->text;
  if (const auto* vector = std::get_if<std::vector<float>>(&answer.value)) return vector_json(*vector);
  return json_string(answer_text(answer));
}

std::vector<ColumnResult> work_out_row(const ColumnPlan& plan, std::span<const ColumnKeys> keys, const TableRow& cells,
                                       RowNumber row, Trail& trail) {
  return RowWalk(plan, keys, cells, row, trail).walk();
}

}  // namespace millrace
