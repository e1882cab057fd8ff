// The settings that make a question. They are flags of the commands, keys of job files and arguments in Python.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "ask/question.h"
#include "settings/flags.h"

namespace millrace {

// As they were given. Files are read only once the usage is known to be right.
struct QuestionSettings {
  std::filesystem::path folder;  // Where relative paths start.
  bool is_literal = false;       // The texts come from a program: @ names no file, and \n is no escape.

  Question plain;  // The members that need no reading.
  std::string prompt;
  std::string pair;
  std::string labels;
  std::string schema;  // A file's name, or the schema itself.
  bool embed = false;
  std::string truncate;  // The name of the value to shorten.

  std::vector<std::filesystem::path> files_read;
};

void add_question_flags(Flags& flags, QuestionSettings& settings);

// The flags that cannot go with `kind`, which is "--labels", "--schema" or "--embed". Empty for any other.
std::span<const std::string_view> flags_unfit_for(std::string_view kind);

// The value of a flag that takes TEXT|@FILE.
std::string read_text_setting(const std::string& value, std::string_view flag, QuestionSettings& settings);

// Throws a usage error for settings that contradict each other. It leaves Question::shortened to the caller, who knows
// which placeholders show which values.
Question make_question(const Flags& flags, QuestionSettings& settings);

// The placeholders with exactly that name. Throws a usage error if there are none.
std::vector<size_t> placeholders_named(const Question& question, std::string_view name);

}  // namespace millrace
