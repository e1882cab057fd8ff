// What a server answers to `eval` and to a job.
#include <array>

#include "ask/server_calls.h"
#include "base/json.h"
#include "eval/server_answers.h"
#include "fuzz/target.h"

namespace millrace::fuzz {
namespace {

void run_answers(std::string_view input) {
  const Parts parts(input);
  const std::array<std::string, 2> words = {"A", "B"};
  for (const Wanted wanted : {Wanted::text, Wanted::label, Wanted::object, Wanted::vector}) {
    if (!parts.find("row")) break;
    const Question question{.wanted = wanted, .labels = {{"A"}, {"B"}}, .stop = {"B"}};
    Answer answer;
    if (!succeeds([&] { answer = answer_for_row(question, parts["row"]); })) continue;
    require(succeeds([&] { decode_answer(encode_answer(answer)); }), "an answer can be stored");
    require(answer.error || wanted != Wanted::label || std::ranges::count(words, answer_text(answer)) == 1,
            "a label is one of the labels");
  }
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
      const Json response = parse_json(*text, "the answer");
      const size_t scored = eval::read_scored(response).prompt_logprobs.size();
      const size_t listed = response.at("choices").at(0).at("logprobs").at("token_logprobs").size();
      require(scored < listed, "each score is one that the server listed");
    }
  } catch (const Json::exception& error) {
    fail("{}", error.what());
  }
}

std::vector<std::string> answers_seeds() {
  return {
      part(
          "row",
          R"({"choices": [{"message": {"content": "{\"label\": \"A\"}", "reasoning": "r"}, "finish_reason": "stop", "logprobs":
        {"content": [{"token": "{\"label\": ", "logprob": 0}, {"bytes": [1, 2, 3, 4], "logprob": -1}]}}], "usage": {"prompt_tokens": 3}})"),
      part("row",
           R"({"data": [{"embedding": [1, 2.5]}], "choices": [{"message": {"content": "<think>a</think> b."}}]})"),
      part("written", R"({"choices": [{"text": "x B y A", "finish_reason": "length"}]})"),
      part("written", R"({"choices": [{"message": {"content": null}, "finish_reason": "stop"}]})"),
      part("picked", R"({"choices": [{"logprobs": {"top_logprobs": [{" A": -2.5, "\u2581B": -1, "C": -0.5}]}}]})"),
      part("picked",
           R"({"choices": [{"logprobs": {"content": [{"top_logprobs": [{"token": "B", "logprob": -1e-3}]}]}}]})"),
      part("scored",
           R"({"choices": [{"logprobs": {"token_logprobs": [null, -1.5e1, -2, -3]}}], "usage": {"prompt_tokens": 3}})"),
  };
}

const Registration kAnswers(
    {"answers", run_answers, answers_seeds, {"eval/server_answers.cpp", "ask/server_calls.cpp"}, 1000});

}  // namespace
}  // namespace millrace::fuzz
