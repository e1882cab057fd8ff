#include "eval/tasks/parts.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "job/selection.h"

namespace millrace::eval {

void read_json_lines(const std::filesystem::path& path, Digester& inputs,
                     const std::function<void(const Json&)>& take) {
  const Input input({.paths = {path}, .is_table = false, .scratch_folder = std::filesystem::temp_directory_path()});
  if (input.rows() == 0) fail("{} is empty", input.name());
  inputs.add_part(input.facts().digest.hex());
  for (RowNumber row = 0; row < input.rows(); ++row) {
    const std::string place = fmt::format("line {} of {}", input.line(row), input.name());
    try {
      take(parse_json(input.read_text(row), place));
    } catch (const Json::exception& error) {
      const std::string_view reason = error.what();
      fail("{} is not laid out as the published file is:{}", place, reason.substr(reason.find(']') + 1));
    }
  }
}

std::vector<RowNumber> select_items(size_t count, const TaskOptions& options) {
  return SelectedRows(count, options.job.selection, options.job.model.engine.seed).list();
}

std::vector<RowNumber> select_across_groups(std::span<const std::string> groups, const TaskOptions& options) {
  std::map<std::string_view, int> seen;
  std::vector<std::pair<int, RowNumber>> turns;
  turns.reserve(groups.size());
  for (RowNumber item = 0; item < groups.size(); ++item) turns.emplace_back(seen[groups[item]]++, item);
  std::ranges::sort(turns);
  std::vector<RowNumber> items = select_items(groups.size(), options);
  for (RowNumber& item : items) item = turns[item].second;
  std::ranges::sort(items);
  return items;
}

Json chat_message(std::string_view role, std::string_view content) { return {{"role", role}, {"content", content}}; }

Prompt few_shot_prompt(std::string heading, std::span<const Shot> shots, const std::string& question, bool chat) {
  if (!chat) {
    for (const Shot& shot : shots) heading += shot.question + " " + shot.answer + "\n\n";
    return {.text = heading + question};
  }
  Prompt prompt;
  for (const Shot& shot : shots) {
    prompt.messages.push_back(chat_message("user", std::exchange(heading, "") + shot.question));
    prompt.messages.push_back(chat_message("assistant", shot.answer));
  }
  prompt.messages.push_back(chat_message("user", heading + question));
  return prompt;
}

void note_output(const Event& answer, Json& record) {
  record["output"] = answer.text;
  record["cut_off"] = answer.finish == FinishReason::length;
}

std::vector<double> verdicts_of(std::span<const Json> records, const char* member) {
  std::vector<double> verdicts;
  for (const Json& record : records) verdicts.push_back(record.value(member, false) ? 1 : 0);
  return verdicts;
}

int64_t count_true(std::span<const Json> records, const char* member) {
  return std::ranges::count(verdicts_of(records, member), 1.0);
}

Tally tally_verdicts(std::span<const Json> records) {
  Tally tally{.items = {.values = verdicts_of(records, "right")}};
  tally.fields = estimate_json(estimate_share(tally.items.values));
  tally.fields["n"] = records.size();
  return tally;
}

Json group_json(std::string_view name, const Estimate& estimate, int64_t n) {
  Json group = {{"name", name}};
  group.update(estimate_json(estimate));
  group["n"] = n;
  return group;
}

}  // namespace millrace::eval
