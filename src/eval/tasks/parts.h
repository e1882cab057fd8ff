// What the tasks have in common: reading data, choosing items, laying out prompts and counting records.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "eval/statistics.h"
#include "eval/task.h"
#include "io/digest.h"

namespace millrace::eval {

// Hands each line of a JSON Lines file to `take`, and adds the file to `inputs`. A member that `take` misses is an
// Error that names the line.
void read_json_lines(const std::filesystem::path& path, Digester& inputs, const std::function<void(const Json&)>& take);

std::vector<RowNumber> select_items(size_t count, const TaskOptions& options);

// `groups` names each item's group. --limit takes the first of every group, then the second, and so on.
std::vector<RowNumber> select_across_groups(std::span<const std::string> groups, const TaskOptions& options);

struct Shot {
  std::string question;
  std::string answer;
};

Json chat_message(std::string_view role, std::string_view content);

// In chat, each shot is two turns, and the heading opens the first.
Prompt few_shot_prompt(std::string heading, std::span<const Shot> shots, const std::string& question, bool chat);

// An answer's `output`, and whether the token limit had it `cut_off`.
void note_output(const Event& answer, Json& record);

// 1 for each record in which `member` is true, and otherwise 0.
std::vector<double> verdicts_of(std::span<const Json> records, const char* member);
int64_t count_true(std::span<const Json> records, const char* member);

// The share of records that are `right`.
Tally tally_verdicts(std::span<const Json> records);

Json group_json(std::string_view name, const Estimate& estimate, int64_t n);

}  // namespace millrace::eval
