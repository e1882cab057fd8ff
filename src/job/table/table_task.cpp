#include "job/table/table_task.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/json.h"
#include "job/table/prompt_template.h"
#include "job/table/table_question.h"
#include "table/column_names.h"
#include "table/json_text.h"
#include "table/table_writer.h"

namespace millrace {
namespace {

std::vector<std::string> own_columns(const TableSpec& table) {
  std::vector<std::string> names = {"output", "finish_reason", "error"};
  if (!table.labels.empty()) names.emplace_back("confidence");
  if (!table.truncate_column.empty()) names.emplace_back("truncated");
  return names;
}

// The order of an object's keys does not count.
bool is_same_json(const Json& a, const Json& b) {
  if (!a.is_structured() || a.type() != b.type() || a.size() != b.size()) return a == b;
  if (a.is_array()) return std::equal(a.begin(), a.end(), b.begin(), is_same_json);
  return std::ranges::all_of(a.get_ref<const Json::object_t&>(), [&](const auto& member) {
    return b.contains(member.first) && is_same_json(member.second, b[member.first]);
  });
}

class TableTask final : public JobTask {
 public:
  TableTask(const JobSpec& spec, const Input& input)
      : spec_(spec),
        table_(*spec_.table),
        input_(input),
        prompt_(table_.prompt, table_.labels),
        writer_(spec.output.empty() ? TableFormat::jsonl : table_format_of(spec.output), input.columns(),
                own_columns(table_), table_.escape_formulas) {
    if (!input.is_json() || input.rows() > 0) find_columns();
    for (const std::string& label : table_.labels) folded_labels_.push_back(fold_label(label));
  }

  RowSketch sketch(RowNumber row) const override {
    std::vector<std::string> values = read_values(row);
    const bool generates = table_.labels.empty() && !table_.embed;
    RowSketch sketch{.text = prompt_.fill(values)};
    sketch.is_blank = !values.empty() && std::ranges::all_of(values, &std::string_view::empty, trim_spaces);
    if (generates) sketch.max_tokens = spec_.max_tokens.value_or(kDefaultTableTokens);
    sketch.is_limit_usual = !spec_.max_tokens;
    if (table_.temperature == 0) {
      Digester digester;
      for (const std::string& value : values) digester.add_part(value);
      sketch.twin = digester.digest();
    }
    sketch.values = std::move(values);
    return sketch;
  }

  std::vector<size_t> shortened_values() const override { return shortened_; }

  void bind(const EngineView& engine, const JobStamp& stamp) override {
    question_.emplace(spec_, prompt_, shortened_, engine, stamp);
  }

  PreparedRow prepare(RowNumber row) const override { return question_->prepare(read_values(row), row); }

  RowResult conclude(const PreparedRow& row, const CallResult& answer) const override {
    return question_->conclude(row, answer);
  }

  RowResult reject(const Error& error) const override {
    const bool was_cut_off = error.code() == "length";
    Json stored;
    stored["error"] =
        fmt::format("{}{}", error.what(), was_cut_off ? ". Use --retry-failed with a higher --max-tokens." : "");
    stored["code"] = error.code().empty() ? Json() : Json(error.code());
    return {.outcome = Outcome::failed, .json = dump_json(stored)};
  }

  std::string header() const override { return writer_.header(); }

  RenderedRow render(RowNumber row, const RowResult& result) const override {
    const TableRow cells = input_.read_row(row);
    const std::vector<Cell> own = own_cells(row, result);
    RenderedRow rendered{.output = writer_.line(cells, own), .grade = grade(cells, result, own.front().text)};
    if (result.outcome == Outcome::failed) {
      rendered.errors = fmt::format("{{\"line\":{},\"error\":{}}}\n", input_.line(row), own[2].json);
    }
    return rendered;
  }

 private:
  void find_columns() {
    const std::vector<std::string>& columns = input_.columns();
    for (const std::string& name : prompt_.names()) {
      const std::string_view hint = name.find_first_of("\":") != name.npos ? " (write {{ and }} for braces)" : "";
      columns_.push_back(find_column(columns, name, fmt::format("{{{}}} in --prompt{}", name, hint)));
    }
    if (!table_.gold_column.empty()) gold_ = find_column(columns, table_.gold_column, "--gold " + table_.gold_column);
    if (table_.truncate_column.empty()) return;
    const size_t column = find_column(columns, table_.truncate_column, "--truncate " + table_.truncate_column);
    for (size_t i = 0; i < columns_.size(); ++i) {
      if (columns_[i] == column) shortened_.push_back(i);
    }
    if (shortened_.empty())
      fail_usage("--truncate {} names a column that --prompt does not use", table_.truncate_column);
  }

  std::vector<std::string> read_values(RowNumber row) const {
    const TableRow cells = input_.read_row(row);
    if (!cells.problem.empty()) fail_request("", "{}", cells.problem);
    std::vector<std::string> values;
    for (const size_t column : columns_) {
      const Cell* cell = cells.find(column);
      if (cell == nullptr) fail_request("", "the row has no value for {}", json_string(input_.columns()[column]));
      values.push_back(input_.clean_text(*cell));
    }
    return values;
  }

  // In the order of own_columns().
  std::vector<Cell> own_cells(RowNumber row, const RowResult& result) const {
    const JsonMembers stored = split_json_object(result.json);
    std::vector<Cell> cells;
    const auto add = [&](std::string_view json) {
      cells.push_back({.text = json_value_text(json), .json = std::string(json.empty() ? "null" : json)});
    };
    add(stored.find("output"));
    if (!table_.schema.empty() && result.outcome != Outcome::failed) {
      Cell& output = cells.back();
      output.text = stored.find("output");  // Stays JSON, even if it is a string.
      if (writer_.format() == TableFormat::parquet) output.json = json_string(output.text);
    }
    if (result.outcome == Outcome::failed) {
      add(stored.find("code") == R"("length")" ? R"("length")" : "null");
      add(json_string(fmt::format("line {}: {}", input_.line(row), json_value_text(stored.find("error")))));
    } else {
      add(json_string(outcome_name(result.outcome)));
      add("null");
    }
    if (!table_.labels.empty()) add(stored.find("confidence"));
    if (!table_.truncate_column.empty()) add(result.truncated ? "true" : "false");
    return cells;
  }

  RenderedRow::Grade grade(const TableRow& row, const RowResult& result, std::string_view output) const {
    using Grade = RenderedRow::Grade;
    const Cell* cell = gold_ ? row.find(*gold_) : nullptr;
    const std::string_view gold = cell != nullptr ? trim_spaces(cell->text) : "";
    if (gold.empty()) return Grade::none;
    if (!table_.labels.empty() && std::ranges::count(folded_labels_, fold_label(gold)) == 0)
      return Grade::unknown_label;
    return result.outcome != Outcome::failed && matches_gold(trim_spaces(output), gold) ? Grade::right : Grade::wrong;
  }

  bool matches_gold(std::string_view output, std::string_view gold) const {
    if (output == gold) return true;
    if (!table_.labels.empty()) {
      return std::ranges::count(table_.labels, gold) == 0 && fold_label(output) == fold_label(gold);
    }
    if (table_.schema.empty()) return fold_case(output) == fold_case(gold);
    if (output == json_string(gold)) return true;  // The schema is that of a string.
    try {
      return is_same_json(parse_json(output, "the output"), parse_json(gold, "the gold value"));
    } catch (const Error&) {
      return false;
    }
  }

  const JobSpec spec_;
  const TableSpec& table_;
  const Input& input_;
  PromptTemplate prompt_;
  TableWriter writer_;
  std::vector<size_t> columns_;  // One for each placeholder.
  std::vector<size_t> shortened_;
  std::optional<size_t> gold_;
  std::vector<std::u32string> folded_labels_;
  std::optional<TableQuestion> question_;
};

}  // namespace

std::vector<std::string> wanted_columns(const TableSpec& table) {
  std::vector<std::string> names = PromptTemplate(table.prompt, table.labels).names();
  if (!table.gold_column.empty()) names.push_back(table.gold_column);
  return names;
}

std::unique_ptr<JobTask> make_table_task(const JobSpec& spec, const Input& input) {
  return std::make_unique<TableTask>(spec, input);
}

}  // namespace millrace
