// A job's columns, with every name in their prompts and conditions resolved, in an order in which they can be answered.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ask/answerer.h"
#include "job/task.h"
#include "table/table_writer.h"
#include "table/value_path.h"

namespace millrace {

// What the output shows of an answer.
enum class Field : uint8_t {
  value,
  finish_reason,
  confidence,
  truncated,
  chunks,
  reasoning,
  answered_by,
  runner_up,
  runner_up_confidence,
  labels_probability
};

std::vector<Field> fields_of(const ColumnSpec& column);
AddedColumn added_column(const ColumnSpec& column, Field field);

// A value of the input, or a field of another column's answer.
struct Reference {
  std::string name;
  ValuePath path;  // With a field, its `column` is the job's.
  std::optional<Field> field;

  bool operator==(const Reference& other) const { return path == other.path && field == other.field; }
};

struct Column {
  const ColumnSpec* spec = nullptr;
  QuestionPtr question;
  QuestionPtr reduce;                    // Null unless long rows are split.
  std::vector<Reference> values;         // One for each placeholder,
  std::vector<Reference> tested;         // each condition,
  std::vector<Reference> reduce_values;  // and each placeholder of `reduce`, where {parts} has an empty name.
  std::vector<size_t> after;             // The columns that those use.
  size_t model = 0;
  QuestionPtr proxy_question;  // With a cascade. It takes the same values.
  size_t proxy_model = 0;
};

struct ColumnPlan {
  std::vector<Column> columns;  // As they were given.
  std::vector<size_t> order;
  std::vector<ModelChoice> models;
  std::vector<Turn> turns;  // A model comes twice only if it needs the answers of one that needs its own.
};

// Throws for a name that means nothing, and for a cycle. Without `input_columns`, any name may be one of the input's.
ColumnPlan plan_columns(std::span<const ColumnSpec> specs, const std::vector<std::string>* input_columns);

// The names that must be the input's.
std::vector<std::string> wanted_input_columns(std::span<const ColumnSpec> specs);

}  // namespace millrace
