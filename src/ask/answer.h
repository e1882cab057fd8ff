// What an answerer gives for one inquiry: a typed value, or an error.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/json_text.h"
#include "openai/call_result.h"

namespace millrace {

// In place of an answer, for a row that is to be split: the bytes of its long value at which each later part starts.
struct Cuts {
  std::vector<uint32_t> starts;
};

struct Answer {
  // A text or label; an object or a response's body; a vector; or all that came of a token request.
  std::variant<std::monostate, std::string, JsonText, std::vector<float>, Cuts, CallResult> value;
  std::optional<double> confidence;
  std::optional<std::pair<std::string, double>> runner_up;  // A label and its confidence.
  std::optional<double> labels_probability;                 // That a chat model would reply with any of the labels.
  std::string reasoning;
  FinishReason finish = FinishReason::stop;  // Or `length` or `repetition`.
  bool truncated = false;                    // Its input was shortened.
  bool has_cut_string = false;               // See Event.
  Usage usage;
  int64_t reasoning_tokens = 0;  // Among the output tokens.

  // Of the kind `failure` if the answerer cannot go on; otherwise this inquiry fails alone.
  std::optional<Error> error;
};

std::string_view finish_name(const Answer& answer);

// The value as a prompt shows it. Empty for a vector.
std::string answer_text(const Answer& answer);

// One line of JSON, for the journal and for other processes. It cannot hold a CallResult.
std::string encode_answer(const Answer& answer);
Answer decode_answer(std::string_view json);  // Throws Error.

// Throws Error (invalid_request) unless an answer that is held to a shape, such as "JSON", came to its end.
void require_whole(std::string_view shape, FinishReason finish, size_t tokens);

}  // namespace millrace
