// The flags that say what a job asks of each row, and of which rows.
#pragma once

#include <filesystem>
#include <string>

#include "job/settings/column_flags.h"

namespace millrace {

class JobFlags {
 public:
  void declare(Flags& flags, std::string input_help);

  // Once the arguments are read: gives `spec` its columns, if it is a table's, and reads every file that they name.
  // `spec.model` is set by then. `runs` is false for a command that has its own lists of models.
  void complete(Flags& flags, bool runs = true);

  JobSpec spec;

 private:
  ColumnSettings column_;
  std::filesystem::path job_file_;
  bool keeps_formulas_ = false;
  bool is_literal_ = false;
};

}  // namespace millrace
