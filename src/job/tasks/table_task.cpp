#include "job/tasks/table_task.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/json.h"
#include "base/log.h"
#include "base/thread_pool.h"
#include "job/identity.h"
#include "job/source.h"
#include "job/tasks/grader.h"
#include "job/tasks/table_row.h"

namespace millrace {
namespace {

struct OutputSlot {
  size_t column = 0;
  std::optional<Field> field;  // None for `error`.
};

class TableTask final : public JobTask {
 public:
  TableTask(const JobSpec& spec, const Input& input, RowNumber end)
      : input_(input),
        has_columns_(input.rows() > 0 || !input.columns().empty()),
        plan_(plan_columns(spec.columns, has_columns_ ? &input.columns() : nullptr)),
        keys_(spec.columns.size()) {
    for (size_t index = 0; index < spec.columns.size(); ++index) {
      const ColumnSpec& column = spec.columns[index];
      if (column.question.placeholders().empty())
        log_warning("the prompt holds no {{column}}, so every row gets the same prompt.");
      std::optional<Grader>& grader = graders_.emplace_back();
      if (!column.gold.empty() && has_columns_) at_key(column, "gold", [&] { grader.emplace(column, input); });
      if (column.question.samples() || column.cascade) find_repeats(index, end);
      for (const Field field : fields_of(column)) slots_.push_back({index, field});
    }
    slots_.insert(spec.columns.front().name.empty() ? slots_.begin() + 2 : slots_.end(), OutputSlot{});
    make_writer(spec);
  }

  void identify(const Json& identity) override {
    for (size_t index = 0; index < keys_.size(); ++index) {
      const ColumnSpec& column = *plan_.columns[index].spec;
      const Json& own = column.name.empty() ? identity : identity["columns"][column.name];
      ColumnKeys& keys = keys_[index];
      keys.question = question_digest(own, column.question.samples());
      if (!column.cascade) continue;
      keys.proxy = digest_of(dump_json({own["--proxy"], column.cascade->proxy_chats ? keys.question.hex() : ""}));
      Json all = Json::array({keys.question.hex()});
      for (const char* part : {"--prompt", "conditions", "--proxy", "--agreement", "--risk", "--recall", "--seed"})
        all.push_back(own.value(part, Json()));
      keys.cascade = digest_of(dump_json(all)).hex();
    }
  }

  std::span<const ModelChoice> models() const override { return plan_.models; }
  std::vector<Turn> turns() const override { return plan_.turns; }
  std::string cascade_key(size_t column) const override { return keys_[column].cascade; }

  void check(size_t model, Answerer& answerer) const override {
    for (const Column& column : plan_.columns) {
      if (column.proxy_question && column.proxy_model == model) answerer.check(column.proxy_question);
      if (column.model != model) continue;
      at_key(*column.spec, "", [&] {
        answerer.check(column.question);
        if (column.reduce) answerer.check(column.reduce);
      });
    }
  }

  void trace(RowNumber row, Trail& trail) const override {
    work_out_row(plan_, keys_, input_.read_row(row), row, trail);
  }

  RenderedRow render(RowNumber row, Trail& trail) const override {
    const TableRow cells = input_.read_row(row);
    const std::vector<ColumnResult> results = work_out_row(plan_, keys_, cells, row, trail);
    RenderedRow rendered;
    if (!trail.needs.empty()) return rendered;
    const std::string error =
        trail.error ? json_string(fmt::format("{}: {}", input_.place(row), explain(cells, results))) : "";
    std::vector<std::string> added;
    added.reserve(slots_.size());
    for (const OutputSlot& slot : slots_)
      added.push_back(slot.field ? cell_json(results[slot.column], *slot.field, rendered.vectors) : error);
    WrittenRow written = writer_->write(cells, added);
    rendered.output = std::move(written.bytes);
    rendered.escaped_cells = written.escaped_cells;
    if (trail.error) rendered.errors = fmt::format("{{\"line\":{},\"error\":{}}}\n", input_.line(row), error);
    for (size_t index = 0; index < results.size(); ++index) note_result(index, cells, results[index], rendered);
    return rendered;
  }

  const TableWriter* writer() const override { return writer_.get(); }

 private:
  std::string cell_json(const ColumnResult& result, Field field, std::vector<uint64_t>& vectors) const {
    const auto* vector = std::get_if<std::vector<float>>(&result.answer.value);
    if (vector == nullptr || field != Field::value || !writer_->keeps_vectors_apart()) return field_json(result, field);
    vectors.push_back(result.offset);
    return std::to_string(vector->size());
  }

  void make_writer(const JobSpec& spec) {
    std::vector<AddedColumn> added;
    added.reserve(slots_.size());
    for (const OutputSlot& slot : slots_)
      added.push_back(slot.field ? added_column(spec.columns[slot.column], *slot.field) : AddedColumn{"error"});
    WriterOptions options{.keep = spec.keep, .escape_formulas = spec.escape_formulas};
    if (!spec.preview) options.format = find_table_format(spec.output).value_or(TableFormat::jsonl);
    if (spec.preview && !spec.keep && has_columns_) {
      options.keep.emplace();
      for (const std::string& name : wanted_input_columns(spec.columns)) {
        const std::string& column = input_.columns()[find_value(input_.columns(), name, name).column];
        if (std::ranges::count(*options.keep, column) == 0) options.keep->push_back(column);
      }
    }
    writer_ = make_table_writer(input_, added, options, scratch_folder_of(spec));
  }

  void gather_roots(size_t index, std::vector<ValuePath>& roots) const {
    for (const Reference& reference : plan_.columns[index].values) {
      if (reference.field) {
        gather_roots(reference.path.column, roots);
      } else if (std::ranges::count(roots, reference.path) == 0) {
        roots.push_back(reference.path);
      }
    }
  }

  void find_repeats(size_t index, RowNumber end) {
    ColumnKeys& keys = keys_[index];
    gather_roots(index, keys.roots);
    std::vector<std::pair<uint64_t, RowNumber>> rows(end);
    ThreadPool(row_thread_count()).parallel_for(end, [&](int64_t row, int) {
      rows[row] = {digest_of_roots(input_.read_row(row), keys.roots).low, row};
    });
    std::ranges::sort(rows);
    for (size_t i = 1, first = 0; i < rows.size(); ++i) {
      if (rows[i].first != rows[first].first) first = i;
      if (first != i) keys.repeats[rows[i].second] = i - first;
    }
  }

  std::string explain(const TableRow& cells, std::span<const ColumnResult> results) const {
    std::string text = cells.problem;
    for (size_t index = 0; index < results.size(); ++index) {
      const std::optional<Error>& error = results[index].answer.error;
      const std::string& name = plan_.columns[index].spec->name;
      if (!error) continue;
      text += fmt::format("{}{}{}{}{}", text.empty() ? "" : "; ", name, name.empty() ? "" : ": ", error->what(),
                          error->code() == "length" ? kRetryAdvice : "");
    }
    return text;
  }

  void note_result(size_t index, const TableRow& cells, const ColumnResult& result, RenderedRow& rendered) const {
    if (result.state == ColumnResult::State::done) {
      rendered.hit_limit |= result.answer.finish == FinishReason::length;
      rendered.has_cut_string |= result.answer.has_cut_string;
      rendered.repeated_itself |= result.answer.finish == FinishReason::repetition;
      rendered.truncated |= result.answer.truncated;
      if (plan_.columns[index].question->wanted == Wanted::label)
        rendered.picks.push_back(
            {index, answer_text(result.answer), result.answer.labels_probability, result.is_proxys});
    }
    if (!graders_[index] || result.state == ColumnResult::State::skipped) return;
    rendered.grades.resize(graders_.size());
    rendered.grades[index] = graders_[index]->grade(cells, result.answer);
  }

  const Input& input_;
  const bool has_columns_;  // JSON without rows has none.
  const ColumnPlan plan_;
  std::vector<ColumnKeys> keys_;
  std::vector<std::optional<Grader>> graders_;
  std::vector<OutputSlot> slots_;
  std::unique_ptr<TableWriter> writer_;
};

}  // namespace

std::unique_ptr<JobTask> make_table_task(const JobSpec& spec, const Input& input, RowNumber end) {
  return std::make_unique<TableTask>(spec, input, end);
}

}  // namespace millrace
