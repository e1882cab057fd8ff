// Holds a column's answers against the gold values in the input.
#pragma once

#include <string>

#include "job/task.h"
#include "table/value_path.h"

namespace millrace {

class Grader {
 public:
  // Throws if the input lacks the gold column, or if its first values could never equal an answer.
  Grader(const ColumnSpec& column, const Input& input);

  std::string gold_of(const TableRow& row) const;  // Empty if it has none.
  Grades grade(const TableRow& row, const Answer& answer) const;

 private:
  bool matches(const Answer& answer, const std::string& gold) const;

  const Question& question_;
  ValuePath path_;
  LabelFinder labels_;
};

}  // namespace millrace
