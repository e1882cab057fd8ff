#include "job/tasks/grader.h"

#include <algorithm>

#include "base/json.h"
#include "base/names.h"

namespace millrace {
namespace {

// The order of an object's keys does not count.
bool is_same_json(const Json& a, const Json& b) {
  if (!a.is_structured() || a.type() != b.type() || a.size() != b.size()) return a == b;
  if (a.is_array()) return std::equal(a.begin(), a.end(), b.begin(), is_same_json);
  return std::ranges::all_of(a.get_ref<const Json::object_t&>(), [&](const auto& member) {
    return b.contains(member.first) && is_same_json(member.second, b[member.first]);
  });
}

std::optional<Json> json_in(std::string_view text) {
  try {
    return parse_json(text, "");
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

Grader::Grader(const ColumnSpec& column, const Input& input)
    : question_(column.question),
      path_(find_value(input.columns(), column.gold, "--gold " + column.gold)),
      labels_(question_.labels) {
  if (question_.wanted != Wanted::object) return;
  const Json schema = parse_json(question_.schema, "--schema");
  const Json type =
      schema.is_object() ? schema.value("type", Json(schema.contains("properties") ? "object" : "")) : Json();
  if (type != "object" && type != "array") return;
  constexpr RowNumber kRowsTried = 100;
  std::optional<RowNumber> plain;
  for (RowNumber row = 0; row < std::min(input.rows(), kRowsTried); ++row) {
    const std::string gold = gold_of(input.read_row(row));
    if (json_in(gold).value_or(Json()).is_structured()) return;
    if (!gold.empty() && !plain) plain = row;
  }
  if (!plain) return;
  fail(
      "--gold {} must hold the whole {} as JSON, to compare with the schema's, and {} does not. To grade plain labels, "
      "use --labels.",
      column.gold, type.get<std::string>(), input.place(*plain));
}

std::string Grader::gold_of(const TableRow& row) const {
  return std::string(trim_spaces(value_text(row, path_).value_or("")));
}

Grades Grader::grade(const TableRow& row, const Answer& answer) const {
  const std::string gold = gold_of(row);
  if (gold.empty()) return {};
  if (question_.wanted == Wanted::label && labels_.find(gold) < 0) return {.graded = 1, .unknown_labels = 1};
  return {.right = answer.value.index() != 0 && !answer.error && matches(answer, gold) ? 1 : 0, .graded = 1};
}

bool Grader::matches(const Answer& answer, const std::string& gold) const {
  const std::string text = answer_text(answer);
  if (question_.wanted == Wanted::label) return question_.labels[labels_.find(gold)].name == text;
  const auto* object = std::get_if<JsonText>(&answer.value);
  if (object == nullptr) return is_same_spelling(trim_spaces(text), gold);
  const std::optional<Json> wanted = json_in(gold);
  return text == gold || (wanted && is_same_json(parse_json(object->text, "the answer"), *wanted));
}

}  // namespace millrace
