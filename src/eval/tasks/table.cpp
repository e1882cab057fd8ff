// The user's own labelled table. `run`'s code makes the requests and grades the answers, so the score is that of a job.
#include <algorithm>
#include <array>
#include <map>

#include "base/arithmetic.h"
#include "engine/engine_view.h"
#include "eval/tasks/parts.h"
#include "job/identity.h"
#include "job/job.h"
#include "job/table/table_question.h"
#include "openai/logprobs.h"
#include "table/column_names.h"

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
      : spec_(options.job), table_(*spec_.table), is_remote_(options.is_remote), source_(spec_) {
    if (source_.rows.empty()) fail("{} has no rows", source_.input.name());
    gold_column_ = find_column(source_.input.columns(), table_.gold_column, "--gold " + table_.gold_column);
    JobSpec whole = spec_;
    whole.selection = {};
    info_ = {.name = "table",
             .metric = "accuracy",
             .protocol = {{"chat", true}, {"input", spec_.input.filename().string()}, {"gold", table_.gold_column}},
             .inputs = digest_of(dump_json(job_identity(whole, source_.input.digest(), Json::object()))).hex(),
             .total = source_.input.rows(),
             .items = source_.rows};
    if (table_.labels.empty()) {
      info_.protocol["max_tokens"] = spec_.max_tokens.value_or(kDefaultTableTokens);
      info_.protocol["temperature"] = shortest_decimal(table_.temperature);
    }
    std::erase_if(info_.items, [&](RowNumber row) { return gold_of(row).empty(); });
    if (info_.items.empty()) fail("no row of {} has a value for --gold {}", source_.input.name(), table_.gold_column);
  }

  void bind(const Engine& engine) override { source_.task->bind(engine, {.template_time = kTemplateTime}); }

  Json new_record(RowNumber row) const override {
    const std::string gold = gold_of(row);
    const int label = find_label(gold);
    return {{"id", std::to_string(row)},
            {"line", source_.input.line(row)},
            {"gold", label >= 0 ? table_.labels[label] : gold}};
  }

  Query ask(RowNumber row, Json& record) const override {
    if (!is_remote_) {
      PreparedRow prepared = source_.task->prepare(row);
      if (prepared.truncated) record["truncated"] = true;
      return std::move(prepared.call.requests.front());
    }
    Write write{.max_tokens = spec_.max_tokens.value_or(kDefaultTableTokens),
                .stop = table_.stop,
                .temperature = table_.temperature,
                .top_p = table_.top_p,
                .seed = random_bits(spec_.engine.seed, row),
                .schema = table_.schema};
    if (table_.system) {
      write.prompt.messages.push_back(chat_message("system", with_labels_listed(*table_.system, table_.labels)));
    }
    write.prompt.messages.push_back(chat_message("user", source_.task->sketch(row).text));
    return write;
  }

  bool hear(RowNumber row, const Event& reply, Json& record) const override {
    record["cut_off"] = reply.finish == FinishReason::length;
    const RowResult result = is_remote_ ? result_of_server(reply) : result_of_engine(reply);
    record.update(parse_json(result.json, "the answer", ErrorKind::invalid_request));
    if (!table_.labels.empty() && find_label(record["output"].get<std::string>()) < 0) record["unanswered"] = true;
    record["right"] = source_.task->render(row, result).grade == RenderedRow::Grade::right;
    return true;
  }

  Tally tally(std::span<const Json> records) override {
    Tally tally = tally_verdicts(records);
    Json& counts = tally.fields["counts"];
    for (const char* name : {"cut_off", "truncated", "unanswered"}) counts[name] = count_true(records, name);
    counts["without_gold"] = source_.rows.size() - records.size();
    counts["unknown_gold"] = std::ranges::count_if(records, [&](const Json& record) {
      return !table_.labels.empty() && find_label(record["gold"].get<std::string>()) < 0;
    });
    if (table_.schema.empty()) tally_classes(records, tally.fields);
    return tally;
  }

 private:
  RowResult result_of_engine(const Event& reply) const {
    const std::array<Request, 1> requests{};
    CallResult answer(requests);
    answer.add(0, reply);
    return source_.task->conclude({}, answer);
  }

  // JobTask::conclude needs an engine. Also, a server writes its answer, which need not be a label.
  RowResult result_of_server(const Event& reply) const {
    Json stored = {{"output", reply.text}};
    if (!table_.schema.empty()) {
      require_whole_json(reply);
      stored["output"] = parse_json(reply.text, "the answer");
    } else if (!table_.labels.empty()) {
      const std::string_view text = trim_spaces(reply.text);
      int label = find_label(text);
      if (label < 0 && text.ends_with('.')) label = find_label(text.substr(0, text.size() - 1));
      if (label >= 0) stored["output"] = table_.labels[label];
    }
    return {.outcome = Outcome::stop, .json = dump_json(stored)};
  }

  std::string gold_of(RowNumber row) const {
    const TableRow cells = source_.input.read_row(row);
    const Cell* cell = cells.find(gold_column_);
    return cell != nullptr ? std::string(trim_spaces(cell->text)) : "";
  }

  int find_label(std::string_view text) const {
    auto found = std::ranges::find(table_.labels, text);
    if (found == table_.labels.end()) found = std::ranges::find(table_.labels, fold_label(text), fold_label);
    return found != table_.labels.end() ? static_cast<int>(found - table_.labels.begin()) : -1;
  }

  // The classes are the labels and the gold values. Any other output is a miss, and no class of its own.
  void tally_classes(std::span<const Json> records, Json& fields) const {
    ClassNames names(table_.labels.empty());
    for (const std::string& label : table_.labels) names.add(label);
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
    if (table_.labels.empty()) return;
    for (const auto& [gold, verdicts] : by_gold) {
      fields["groups"].push_back(group_json(names.name(gold), estimate_share(verdicts), std::ssize(verdicts)));
    }
  }

  const JobSpec& spec_;
  const TableSpec& table_;
  bool is_remote_;
  JobSource source_;
  size_t gold_column_ = 0;
};

}  // namespace

std::unique_ptr<Task> make_table(const TaskOptions& options) { return std::make_unique<Table>(options); }

}  // namespace millrace::eval
