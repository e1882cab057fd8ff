// What a server answers to `eval`.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/json.h"
#include "eval/server_answers.h"
#include "fuzz/target.h"

namespace millrace::fuzz {
namespace {

void run_answers(std::string_view input) {
  const Parts parts(input);
  const std::array<std::string, 2> words = {"A", "B"};
  try {
    if (const auto text = parts.find("written")) {
      const Event event = eval::read_written(parse_json(*text, "the answer"), words);
      require(event.text.find_first_of("AB") == std::string::npos, "an answer ends before its stop strings");
    }
    if (const auto text = parts.find("picked")) {
      const Event event = eval::read_picked(parse_json(*text, "the answer"), words, input.size() % 2 == 0 ? " " : "");
      require(event.label >= -1 && event.label < std::ssize(words), "the pick is one of the words, or none");
    }
    if (const auto text = parts.find("scored")) {
      const auto is_finite = [](const PositionLogprobs& position) { return std::isfinite(position.chosen.logprob); };
      require(std::ranges::all_of(eval::read_scored(parse_json(*text, "the answer")).prompt_logprobs, is_finite),
              "log-probabilities are finite");
    }
  } catch (const Json::exception& error) {
    fail("{}", error.what());
  }
}

std::vector<std::string> answers_seeds() {
  return {
      part("written", R"({"choices": [{"text": "x B y A", "finish_reason": "length"}]})"),
      part("written", R"({"choices": [{"message": {"content": null}, "finish_reason": "stop"}]})"),
      part("picked", R"({"choices": [{"logprobs": {"top_logprobs": [{" A": -2.5, "\u2581B": -1, "C": -0.5}]}}]})"),
      part("picked",
           R"({"choices": [{"logprobs": {"content": [{"top_logprobs": [{"token": "B", "logprob": -1e-3}]}]}}]})"),
      part("scored",
           R"({"choices": [{"logprobs": {"token_logprobs": [null, -1.5e1, -2, -3]}}], "usage": {"prompt_tokens": 3}})"),
  };
}

const Registration kAnswers({"answers", run_answers, answers_seeds, {"eval/server_answers.cpp"}, 1000});

}  // namespace
}  // namespace millrace::fuzz
