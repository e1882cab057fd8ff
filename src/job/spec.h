// What a job is to do, as plain data.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ask/model_choice.h"
#include "ask/question.h"
#include "job/selection.h"
#include "learn/cascade.h"
#include "table/row_source.h"

namespace millrace {

// One entry of a column's `when`.
struct Condition {
  std::string name;
  std::vector<std::string> any_of;  // Empty: any number between the bounds.
  std::optional<double> above;
  std::optional<double> below;
};

struct CascadeSpec {
  CascadeGoal goal;  // Without its seed.
  ModelChoice proxy;
  bool proxy_chats = false;  // Its label scores serve as the vector.
};

struct ColumnSpec {
  std::string name;  // Empty for the one column of --prompt.
  Question question;
  ModelChoice model;
  std::vector<Condition> when;
  std::string shortened;             // The value that Question::overflow cuts.
  bool is_shortening_wanted = true;  // False for a job's default, which a prompt without that value passes over.
  std::optional<PromptTemplate> reduce;
  std::string gold;
  std::optional<CascadeSpec> cascade;
  std::set<std::string> inherited_flags;  // Those that are the job's defaults, and not its own.

  std::map<std::string, std::string>
      places;  // In a job file: where each key was given, and the column itself under "".
};

// For a batch file, whose requests bring their own settings.
struct BatchSpec {
  std::optional<Endpoint> endpoint;  // If set, lines for any other fail.
  ParserOptions calls;
};

struct JobSpec {
  ModelChoice model;                // That of a batch file, and the default of a job's columns.
  std::string model_identity;       // As JSON text, for a model that is loaded already. Default: from its files.
  std::vector<ColumnSpec> columns;  // None: the input is a batch file.
  BatchSpec batch;
  bool runs_elsewhere = false;  // This machine's devices are not used.

  InputOptions input;
  Selection selection;

  std::filesystem::path output;   // "-" is standard output. Empty: none.
  std::filesystem::path errors;   // Default: for a batch file, `output` with ".errors.jsonl" appended.
  std::filesystem::path journal;  // Default: `output` with ".journal" appended.
  std::optional<std::vector<std::string>> keep;
  bool escape_formulas = true;
  std::vector<std::filesystem::path> files_read;  // Besides the input. The job writes to none of them.

  bool overwrite = false;
  bool retry_failed = false;
  bool fresh = false;
  bool prune = false;
  std::optional<int64_t> preview;

  bool is_table() const { return !columns.empty(); }
};

// Calls `work`, and gives an Error that it throws the place of `key` in the job file, if there is one.
void at_key(const ColumnSpec& column, const std::string& key, const std::function<void()>& work);

}  // namespace millrace
