// What differs between a batch file and a table: which answers a row takes, and how it is written.
//
// A row is a function of the stored answers. Following it through them either completes it or finds what to ask next,
// so a job keeps no other state, and resuming, appending and reusing are all one case.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ask/answerer.h"
#include "job/spec.h"
#include "job/store/answer_store.h"
#include "table/input.h"

namespace millrace {

inline constexpr std::string_view kRetryAdvice = ". Use --retry-failed with a higher --max-tokens.";

// An answer that a row lacks.
struct Need {
  AnswerKey key;
  size_t model = 0;  // Among JobTask::models().
  Inquiry inquiry;
  int max_tokens = 0;  // These two are for estimates.
  int choices = 1;
};

// Need::model of a row that waits for its cascade's verdict.
inline constexpr size_t kNoModel = SIZE_MAX;

// Where a row stands in a column that has a cascade.
struct CascadeStep {
  AnswerKey verdict;
  bool has_verdict = false;
  Need model;
  Need proxy;
};

// A model answers all that it can; or, with `cascade`, that column's rows get their verdicts.
struct Turn {
  size_t model = 0;
  std::optional<size_t> cascade;
};

// One walk of a row through the stored answers.
struct Trail {
  struct Use {
    uint64_t offset = 0;
    bool is_success = false;
    bool is_shown = true;  // False for a verdict that only sends the row to the large model.
  };

  // The stored answer, or else nothing, and `need` is noted.
  std::optional<Answer> consult(Need need);

  const AnswerStore* store = nullptr;  // Null: none are stored.
  Lookup lookup;
  bool imagines = false;  // For an estimate: goes on past what is missing, as if every column applied.
  std::optional<size_t> watched_column;
  std::optional<CascadeStep> watched;  // If the row gets as far as that column.

  std::vector<Need> needs;
  std::vector<Use> uses;
  bool may_need_more = false;  // Once `needs` are met.
  bool is_blank = false;       // It puts nothing of its own into a prompt.
  std::optional<Error> error;  // The first, if any part of the row has failed.
};

struct Grades {
  int64_t right = 0;
  int64_t graded = 0;          // Answers that have a gold value.
  int64_t unknown_labels = 0;  // Those whose gold value is none of the labels.

  Grades& operator+=(const Grades& other);
};

// What a row adds to the job's files and to its summary.
struct RenderedRow {
  std::string output;
  std::vector<uint64_t> vectors;  // Where the store has those that are for WrittenTable::vectors.
  std::string errors;
  bool hit_limit = false;
  bool repeated_itself = false;
  bool has_cut_string = false;
  bool truncated = false;
  int escaped_cells = 0;
  struct Pick {
    size_t column = 0;
    std::string label;
    std::optional<double> labels_probability;
    bool is_proxys = false;
  };
  std::vector<Pick> picks;     // Of the columns that have labels.
  std::vector<Grades> grades;  // For each column, if any has gold.
};

class TableWriter;

// Const members are safe on any thread.
class JobTask {
 public:
  virtual ~JobTask() = default;

  // Takes what identity.h says of the job, on which the answers' keys depend.
  virtual void identify(const Json& identity) = 0;

  virtual std::span<const ModelChoice> models() const = 0;
  virtual std::vector<Turn> turns() const { return {Turn{}}; }
  virtual std::string cascade_key(size_t /*column*/) const { return {}; }  // As in CascadeRecord.
  virtual void check(size_t /*model*/, Answerer& /*answerer*/) const {}    // Throws for what would fail every row.

  virtual void trace(RowNumber row, Trail& trail) const = 0;
  virtual RenderedRow render(RowNumber row, Trail& trail) const = 0;  // Traces it too. Empty if it has needs.

  virtual const TableWriter* writer() const { return nullptr; }
};

// It covers the rows below `end`. `spec` and `input` must outlive it.
std::unique_ptr<JobTask> make_task(const JobSpec& spec, const Input& input, RowNumber end);

}  // namespace millrace
