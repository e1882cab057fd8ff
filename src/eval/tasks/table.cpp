// The user's own labelled table. `run`'s code makes the requests and grades the answers, so the score is that of a job.
#include <algorithm>
#include <map>

#include "base/decimal.h"
#include "base/names.h"
#include "eval/tasks/parts.h"
#include "job/identity.h"
#include "job/source.h"
#include "job/tasks/grader.h"
#include "job/tasks/table_row.h"
#include "openai/logprobs.h"

namespace millrace::eval {
namespace {

constexpr size_t kListedConfusions = 20;

// Numbers the answers, as they are first met.
class ClassNames {
 public:
  explicit ClassNames(bool ignores_case) : ignores_case_(ignores_case) {}

  int add(const std::string& name) {
    const auto [entry, is_new] = numbers_.emplace(key(name), size());
    if (is_new) names_.push_back(name);
    return entry->second;
  }

  int size() const { return static_cast<int>(names_.size()); }
  const std::string& name(int number) const { return names_[number]; }

 private:
  std::u32string key(const std::string& name) const {
    return ignores_case_ ? fold_case(name) : std::u32string(name.begin(), name.end());
  }

  bool ignores_case_;
  std::map<std::u32string, int> numbers_;
  std::vector<std::string> names_;
};

Json confusions_json(const std::map<std::pair<int, int>, int>& counts, const ClassNames& classes) {
  std::vector<std::pair<std::pair<int, int>, int>> ranked(counts.begin(), counts.end());
  std::ranges::stable_sort(ranked, std::greater(), [](const auto& entry) { return entry.second; });
  ranked.resize(std::min(ranked.size(), kListedConfusions));
  Json list = Json::array();
  for (const auto& [pair, count] : ranked) {
    list.push_back({{"gold", classes.name(pair.first)}, {"output", classes.name(pair.second)}, {"count", count}});
  }
  return list;
}

class Table final : public Task {
 public:
  explicit Table(const TaskOptions& options)
      : source_(options.job, JobSource::Models::unknown),
        column_(source_.spec.columns.front()),
        grader_(column_, source_.input),
        labels_(column_.question.labels) {
    if (source_.rows.size() == 0) fail("{} has no rows", source_.input.name());
    Json inputs = source_.identity();
    for (const char* key : {"--limit", "--sample"}) inputs.erase(key);
    info_ = {.name = "table",
             .metric = "accuracy",
             .protocol = {{"chat", true},
                          {"input", source_.spec.input.paths.front().filename().string()},
                          {"gold", column_.gold}},
             .inputs = digest_of(dump_json(inputs)).hex(),
             .total = source_.input.rows(),
             .items = source_.rows.list()};
    if (column_.question.generates()) {
      info_.protocol["max_tokens"] = column_.question.max_tokens.value_or(kUsualMaxTokens);
      info_.protocol["temperature"] = shortest_decimal(column_.question.temperature);
    }
    std::erase_if(info_.items, [&](RowNumber row) { return gold_of(row).empty(); });
    if (info_.items.empty()) fail("no row of {} has a value for --gold {}", source_.input.name(), column_.gold);
  }

  void bind(Answerer& answerer) override { source_.task->check(0, answerer); }

  Json new_record(RowNumber row) const override {
    const std::string gold = gold_of(row);
    const int label = labels_.find(gold);
    return {{"id", std::to_string(row)},
            {"line", source_.input.line(row)},
            {"gold", label >= 0 ? column_.question.labels[label].name : gold}};
  }

  Query ask(RowNumber row, Json& /*record*/) const override {
    Trail trail;
    source_.task->trace(row, trail);
    if (trail.error) throw Error(*trail.error);
    return std::move(trail.needs.front().inquiry);
  }

  bool hear(RowNumber row, const Reply& reply, Json& record) const override {
    const Answer& answer = reply.answer;
    if (answer.truncated) record["truncated"] = true;
    record["cut_off"] = answer.finish == FinishReason::length || (answer.error && answer.error->code() == "length");
    if (answer.error && answer.error->code() == "not_a_label") {
      record["unanswered"] = true;
    } else if (answer.error) {
      throw Error(*answer.error);
    } else {
      record["output"] = parse_json(field_json({ColumnResult::State::done, answer}, Field::value), "the answer");
      if (answer.confidence) record["confidence"] = *answer.confidence;
    }
    record["right"] = grader_.grade(source_.input.read_row(row), answer).right > 0;
    return true;
  }

  Tally tally(std::span<const Json> records) override {
    Tally tally = tally_verdicts(records);
    Json& counts = tally.fields["counts"];
    for (const char* name : {"cut_off", "truncated", "unanswered"}) counts[name] = count_true(records, name);
    counts["without_gold"] = source_.rows.size() - records.size();
    counts["unknown_gold"] = std::ranges::count_if(records, [&](const Json& record) {
      return !column_.question.labels.empty() && labels_.find(record["gold"].get<std::string>()) < 0;
    });
    if (column_.question.schema.empty()) tally_classes(records, tally.fields);
    return tally;
  }

 private:
  std::string gold_of(RowNumber row) const { return grader_.gold_of(source_.input.read_row(row)); }

  // The classes are the labels and the gold values. Any other output is a miss, and no class of its own.
  void tally_classes(std::span<const Json> records, Json& fields) const {
    ClassNames names(column_.question.labels.empty());
    for (const Label& label : column_.question.labels) names.add(label.name);
    for (const Json& record : records) names.add(record["gold"].get<std::string>());
    const int classes = names.size();

    std::vector<Classified> rows;
    std::map<int, std::vector<double>> by_gold;
    std::map<std::pair<int, int>, int> confusions;
    for (const Json& record : records) {
      const int gold = names.add(record["gold"].get<std::string>());
      const bool is_right = record.value("right", false);
      int output = is_right ? gold : -1;
      if (!is_right && record.contains("output")) {
        output = names.add(std::string(trim_spaces(record["output"].get_ref<const std::string&>())));
        ++confusions[{gold, output}];
      }
      rows.push_back({gold, output < classes && (output == gold) == is_right ? output : -1});
      by_gold[gold].push_back(is_right ? 1 : 0);
    }
    fields["metrics"]["macro_f1"] = estimate_json(estimate_macro_f1(rows, classes));
    fields["confusions"] = confusions_json(confusions, names);
    if (column_.question.labels.empty()) return;
    for (const auto& [gold, verdicts] : by_gold) {
      fields["groups"].push_back(group_json(names.name(gold), estimate_share(verdicts), std::ssize(verdicts)));
    }
  }

  const JobSource source_;
  const ColumnSpec& column_;
  const millrace::Grader grader_;
  const LabelFinder labels_;
};

}  // namespace

std::unique_ptr<Task> make_table(const TaskOptions& options) { return std::make_unique<Table>(options); }

}  // namespace millrace::eval
