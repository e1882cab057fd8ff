// The settings of one column: flags of a command, or keys of a job file.
#pragma once

#include <filesystem>
#include <string>

#include "ask/question_flags.h"
#include "job/spec.h"

namespace millrace {

struct ColumnSettings {
  QuestionSettings question;
  std::filesystem::path examples;
  std::string chunk;
  std::string reduce;
  std::string gold;
  std::filesystem::path calibration;
  CascadeGoal goal{.risk = 0.05};
  std::vector<std::string> recalls;
  std::string proxy = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2";
};

void add_column_flags(Flags& flags, ColumnSettings& settings);

// Fills in what the settings decide. The column has its name and its model by then.
void complete_column(const Flags& flags, ColumnSettings& settings, ColumnSpec& column);

struct ModelSettings {
  EngineOptions engine;
  ServerOptions server;
};

// MODEL, which need not be given, the engine's flags, and --url with its own.
void add_model_choice_flags(Flags& flags, ModelSettings& settings);
ModelChoice make_model_choice(const Flags& flags, const ModelSettings& settings);

}  // namespace millrace
