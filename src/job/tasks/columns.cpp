#include "job/tasks/columns.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/json.h"
#include "base/log.h"
#include "base/names.h"

namespace millrace {
namespace {

constexpr std::string_view kFieldNames[] = {
    "output",      "finish_reason", "confidence",           "truncated",         "chunks", "reasoning",
    "answered_by", "runner_up",     "runner_up_confidence", "labels_probability"};

// A column's own name means the input's column, so that `text` can be a new `text`.
std::optional<Reference> find_answer(std::span<const ColumnSpec> specs, const ColumnSpec& user,
                                     const std::string& name) {
  for (size_t index = 0; index < specs.size(); ++index) {
    if (&specs[index] == &user) continue;
    for (const Field field : fields_of(specs[index])) {
      if (added_column(specs[index], field).name == name) return Reference{name, {index}, field};
    }
    if (specs[index].question.wanted == Wanted::object && name.starts_with(specs[index].name + ".")) {
      return Reference{
          name, {index, split_keys(std::string_view(name).substr(specs[index].name.size() + 1))}, Field::value};
    }
  }
  return std::nullopt;
}

// An embedding model reads the row's values alone: the instructions would only make all rows look alike.
Question proxy_question(const Question& question, bool chats) {
  if (chats) {
    return {.wanted = Wanted::label_scores,
            .prompt = question.prompt,
            .system = question.system,
            .examples = question.examples,
            .overflow = question.overflow,
            .shortened = question.shortened,
            .labels = question.labels};
  }
  return {
      .wanted = Wanted::vector, .prompt = PromptTemplate("{text}"), .overflow = Overflow::truncate, .shortened = {0}};
}

class ColumnPlanner {
 public:
  ColumnPlanner(std::span<const ColumnSpec> specs, const std::vector<std::string>* input_columns)
      : specs_(specs), input_columns_(input_columns) {}

  ColumnPlan plan() && {
    std::set<std::string> names = {"error"};
    for (const ColumnSpec& spec : specs_) {
      at_key(spec, "", [&] {
        for (const Field field : fields_of(spec)) {
          if (const std::string name = added_column(spec, field).name; !names.insert(name).second)
            fail_usage("the output would have two columns called {}", name);
        }
      });
      plan_.columns.push_back(resolve(spec));
    }
    std::vector<size_t> path;
    for (size_t index = 0; index < specs_.size(); ++index) put_in_order(index, path);
    take_turns();
    return std::move(plan_);
  }

 private:
  Reference refer(const ColumnSpec& spec, const std::string& name, const std::string& user) {
    if (std::optional<Reference> answer = find_answer(specs_, spec, name)) {
      check_answer_use(*answer);
      return *answer;
    }
    if (name == spec.name && input_columns_ != nullptr && !names_a_value(*input_columns_, name))
      fail_usage("{} needs its own answer", name);
    if (input_columns_ != nullptr) return {name, find_value(*input_columns_, name, user)};
    if (std::ranges::count(unknown_names_, fold_name(name)) == 0) unknown_names_.push_back(fold_name(name));
    return {name, {static_cast<size_t>(std::ranges::find(unknown_names_, fold_name(name)) - unknown_names_.begin())}};
  }

  // A column of that name comes first.
  void show_schema(const ColumnSpec& spec, Question& question) const {
    if (question.schema.empty() || !question.prompt.has("schema") || find_answer(specs_, spec, "schema")) return;
    if (input_columns_ == nullptr || !names_a_value(*input_columns_, "schema"))
      question.prompt.fix("schema", question.schema_text());
  }

  void check_answer_use(const Reference& reference) const {
    const ColumnSpec& other = specs_[reference.path.column];
    if (other.question.wanted == Wanted::vector && reference.field == Field::value)
      fail_usage("{} is a vector, which no other column can use", other.name);
    if (reference.path.keys.empty()) return;
    const Json schema = parse_json(other.question.schema, "the schema");
    const bool is_listed = !schema.contains("properties") || schema["properties"].contains(reference.path.keys.front());
    if (!is_listed && schema.value("additionalProperties", Json(false)) == false) {
      fail_usage("the schema of {} has no property {}", other.name, reference.path.keys.front());
    }
  }

  void check_condition(const Condition& condition, const Reference& tested) const {
    if (tested.field != Field::value || specs_[tested.path.column].question.wanted != Wanted::label) return;
    const std::vector<std::string> labels = label_names(specs_[tested.path.column].question.labels);
    for (const std::string& value : condition.any_of) {
      if (!value.empty() && std::ranges::count(labels, value) == 0)
        fail_usage("{} is none of the labels of {}: {}", value, condition.name, fmt::join(labels, ", "));
    }
  }

  void find_shortened(const ColumnSpec& spec, const Column& column, Question& question) {
    const std::string flag = question.overflow == Overflow::split ? "chunk" : "truncate";
    at_key(spec, flag, [&] {
      const Reference shortened = refer(spec, spec.shortened, fmt::format("--{} {}", flag, spec.shortened));
      for (size_t i = 0; i < column.values.size(); ++i) {
        if (column.values[i] == shortened) question.shortened.push_back(i);
      }
      if (question.shortened.empty() && spec.is_shortening_wanted)
        fail_usage("--{} {} names a column that --prompt does not use", flag, spec.shortened);
    });
    if (question.shortened.empty()) question.overflow = Overflow::fail;
  }

  void resolve_reduce(const ColumnSpec& spec, const Question& question, Column& column) {
    Question reduce = question;
    reduce.prompt = *spec.reduce;
    show_schema(spec, reduce);
    reduce.examples.clear();
    reduce.shortened.clear();
    for (const std::string& name : reduce.prompt.names()) {
      if (name == "parts") reduce.shortened.push_back(column.reduce_values.size());
      column.reduce_values.push_back(name == "parts" ? Reference{}
                                                     : refer(spec, name, fmt::format("{{{}}} in --reduce", name)));
    }
    column.reduce = std::make_shared<const Question>(std::move(reduce));
  }

  Column resolve(const ColumnSpec& spec) {
    Column column{.spec = &spec};
    Question question = spec.question;
    at_key(spec, "prompt", [&] {
      show_schema(spec, question);
      for (const std::string& name : question.placeholders()) {
        const std::string_view hint = name.find_first_of("\":") != name.npos ? " (write {{ and }} for braces)" : "";
        column.values.push_back(refer(spec, name, fmt::format("{{{}}} in --prompt{}", name, hint)));
      }
    });
    at_key(spec, "when", [&] {
      for (const Condition& condition : spec.when)
        check_condition(condition,
                        column.tested.emplace_back(refer(spec, condition.name, condition.name + " in when")));
    });
    if (question.overflow != Overflow::fail) find_shortened(spec, column, question);
    if (question.overflow == Overflow::split) at_key(spec, "reduce", [&] { resolve_reduce(spec, question, column); });
    column.question = std::make_shared<const Question>(std::move(question));
    for (const auto* references : {&column.values, &column.tested, &column.reduce_values}) {
      for (const Reference& reference : *references) {
        if (reference.field) column.after.push_back(reference.path.column);
      }
    }
    column.model = number_of(spec.model);
    if (spec.cascade) {
      column.proxy_question =
          std::make_shared<const Question>(proxy_question(*column.question, spec.cascade->proxy_chats));
      column.proxy_model = number_of(spec.cascade->proxy);
    }
    return column;
  }

  size_t number_of(const ModelChoice& model) {
    if (std::ranges::count(plan_.models, model) == 0) plan_.models.push_back(model);
    return std::ranges::find(plan_.models, model) - plan_.models.begin();
  }

  void put_in_order(size_t index, std::vector<size_t>& path) {
    if (std::ranges::count(plan_.order, index) > 0) return;
    if (const auto start = std::ranges::find(path, index); start != path.end()) {
      std::string cycle;
      for (const size_t step : std::span(start, path.end())) cycle += specs_[step].name + " needs ";
      at_key(specs_[index], "", [&] { fail_usage("the columns form a cycle: {}{}", cycle, specs_[index].name); });
    }
    path.push_back(index);
    for (const size_t earlier : plan_.columns[index].after) put_in_order(earlier, path);
    path.pop_back();
    plan_.order.push_back(index);
  }

  // A cascade goes as soon as it can. Then a model that can do all that it has left; failing that, one that can do
  // something.
  void take_turns() {
    std::vector<bool> is_done(specs_.size());
    std::vector<bool> awaits_verdicts;
    for (const ColumnSpec& spec : specs_) awaits_verdicts.push_back(spec.cascade.has_value());
    const auto can_start = [&](size_t index, const std::vector<bool>& done) {
      return std::ranges::all_of(plan_.columns[index].after, [&](size_t earlier) { return done[earlier]; });
    };
    while (std::ranges::count(is_done, false) > 0) {
      for (const size_t index : plan_.order) {
        if (!awaits_verdicts[index] || !can_start(index, is_done)) continue;
        plan_.turns.push_back({plan_.columns[index].model, index});
        awaits_verdicts[index] = false;
      }
      std::pair<int, std::vector<bool>> best;
      size_t chosen = 0;
      for (size_t model = 0; model < plan_.models.size(); ++model) {
        std::vector<bool> then = is_done;
        bool finishes = true;
        for (const size_t index : plan_.order) {
          if (plan_.columns[index].model != model) continue;
          then[index] = !awaits_verdicts[index] && can_start(index, then);
          finishes &= then[index];
        }
        const int merit = then == is_done ? 0 : finishes ? 2 : 1;
        if (merit <= best.first) continue;
        best = {merit, std::move(then)};
        chosen = model;
      }
      is_done = std::move(best.second);
      plan_.turns.push_back({chosen});
    }
  }

  std::span<const ColumnSpec> specs_;
  const std::vector<std::string>* input_columns_;
  std::vector<std::u32string> unknown_names_;
  ColumnPlan plan_;
};

}  // namespace

std::vector<Field> fields_of(const ColumnSpec& column) {
  const Question& question = column.question;
  std::vector<Field> fields = {Field::value};
  const bool may_cut_string = question.schema.find("\"maxLength\"") != std::string::npos;
  if (question.wanted == Wanted::text || may_cut_string || column.name.empty()) fields.push_back(Field::finish_reason);
  if (question.wanted == Wanted::label) fields.push_back(Field::confidence);
  if (column.cascade) fields.push_back(Field::answered_by);
  if (question.shows_runner_up)
    fields.insert(fields.end(), {Field::runner_up, Field::runner_up_confidence, Field::labels_probability});
  if (question.overflow == Overflow::truncate) fields.push_back(Field::truncated);
  if (question.overflow == Overflow::split) fields.push_back(Field::chunks);
  if (question.thinking_tokens > 0) fields.push_back(Field::reasoning);
  return fields;
}

AddedColumn added_column(const ColumnSpec& column, Field field) {
  const std::string_view word = kFieldNames[static_cast<int>(field)];
  AddedColumn added{column.name.empty()     ? std::string(word)
                    : field == Field::value ? column.name
                                            : fmt::format("{}_{}", column.name, word)};
  if (field == Field::confidence || field >= Field::runner_up_confidence ||
      (field == Field::value && column.question.wanted == Wanted::score))
    added.type = ColumnType::number;
  if (field == Field::truncated) added.type = ColumnType::truth;
  if (field == Field::chunks) added.type = ColumnType::count;
  if (field == Field::value && column.question.wanted == Wanted::vector) added.type = ColumnType::vector;
  if (field == Field::value && column.question.wanted == Wanted::object) {
    added.type = column.name.empty() ? ColumnType::json : ColumnType::object;
    added.schema = column.question.schema;
  }
  return added;
}

ColumnPlan plan_columns(std::span<const ColumnSpec> specs, const std::vector<std::string>* input_columns) {
  return ColumnPlanner(specs, input_columns).plan();
}

std::vector<std::string> wanted_input_columns(std::span<const ColumnSpec> specs) {
  std::vector<std::string> names;
  for (const Column& column : plan_columns(specs, nullptr).columns) {
    for (const auto* references : {&column.values, &column.tested, &column.reduce_values}) {
      for (const Reference& reference : *references) {
        if (!reference.field && !reference.name.empty()) names.push_back(reference.name);
      }
    }
    if (!column.spec->gold.empty()) names.push_back(column.spec->gold);
  }
  return names;
}

}  // namespace millrace
