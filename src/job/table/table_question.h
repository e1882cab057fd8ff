// Turns the values of a table's row into a request: the prompt, its fit in the context, and what is asked of it.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "job/table/prompt_template.h"
#include "job/task.h"

namespace millrace {

inline constexpr int kDefaultTableTokens = 1024;

class TableQuestion {
 public:
  // `shortened` lists the placeholders that show the --truncate column. `spec` and `prompt` must outlive it.
  TableQuestion(const JobSpec& spec, const PromptTemplate& prompt, std::vector<size_t> shortened,
                const EngineView& engine, const JobStamp& stamp);

  // `values` has one for each placeholder. Throws Error (invalid_request) for a row that is too long.
  PreparedRow prepare(std::vector<std::string> values, RowNumber row) const;

  // Throws Error (invalid_request) for JSON that was cut off.
  RowResult conclude(const PreparedRow& row, const CallResult& answer) const;

 private:
  void ask_for_label();
  void ask_for_text(const EngineView& engine);
  std::vector<Token> encode(std::span<const std::string> values) const;
  bool shorten_to_fit(std::vector<std::string>& values, std::vector<Token>& tokens) const;
  int room_left(std::span<const Token> tokens) const { return context_ - static_cast<int>(tokens.size()); }

  const JobSpec& spec_;
  const PromptTemplate& prompt_;
  std::vector<size_t> shortened_;
  std::shared_ptr<const TextModel> text_;
  std::optional<std::string> system_;
  int64_t template_time_;
  int adapter_;
  int context_;
  int needed_room_ = 0;  // A row that leaves its answer fewer tokens fails.
  int wanted_room_ = 0;  // --truncate makes this much.
  decltype(Request::task) task_;
};

}  // namespace millrace
