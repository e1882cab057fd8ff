// The lines of a batch file, which are also the bodies that the server takes: from the file, through the engine, to the
// line of output.
#include <fmt/format.h>

#include <algorithm>

#include "base/json.h"
#include "engine/engine_view.h"
#include "engine/tiny_engine.h"
#include "engine/validation.h"
#include "fuzz/target.h"
#include "job/source.h"
#include "openai/chunks.h"
#include "openai/response.h"
#include "serve/model_info.h"

namespace millrace::fuzz {
namespace {

Engine& batch_engine() {
  static const testing::TempDir kFolder;
  static testing::TinyEngine tiny({.context = 1024, .options = {.chat_template_file = kFolder.write("template", R"(
      {%- if tools %}<tool_call>{{ tools | length }}{% endif %}
      {%- for m in messages %}{{ m.content }}{{ m.tool_calls }}<|turn|>{% endfor %})")}});
  return *tiny.engine;
}

// The tiny model is slow under the sanitizers, so a request is checked as it is and then cut down.
Request cut_down(Request request) {
  validate_request(request, batch_engine().info(), 0, true, 0);
  request.prompt.resize(std::min<size_t>(request.prompt.size(), 4));
  if (auto* task = std::get_if<Generate>(&request.task)) {
    task->max_tokens = std::min(task->max_tokens.value_or(2), 2);
    task->min_tokens = std::min(task->min_tokens, *task->max_tokens);
  }
  return request;
}

Answer answer_call(const CallInquiry& inquiry) {
  static const RequestParser kParser(batch_engine(), {.model_name = "m"});
  Call call = kParser.parse(inquiry.endpoint, parse_call_body(inquiry), 0);
  std::vector<Request>& requests = call.requests;
  const int choices = call.format.choices_per_prompt;
  if (requests.size() * choices > 4) fail_request("", "too many choices to be quick");
  for (Request& request : requests) request = cut_down(request);

  CallResult answer(requests);
  ChunkWriter chunks(call, "id", 0);
  for (size_t i = 0; i < requests.size(); ++i) {
    testing::Outcomes outcomes;
    batch_engine().submit(requests[i], outcomes.sink(choices));
    const std::vector<std::vector<Event>> events = outcomes.wait();
    for (const Event& event : events.front()) {
      if (event.error) throw Error(*event.error);
      if (call.format.endpoint != Endpoint::embeddings) chunks.write(i, event);
      answer.add(i, event);
    }
  }
  return {.value = JsonText{dump_json(response_body(call, answer, response_id_prefix(inquiry.endpoint), 0))}};
}

void run_batch(std::string_view input) {
  const std::filesystem::path& folder = fresh_folder();
  const JobSource source({.input = {.paths = {write_file("in.jsonl", input)}}, .output = folder / "out.jsonl"},
                         JobSource::Models::unknown);
  Journal journal(File::scratch(folder));
  AnswerStore store(journal);
  for (RowNumber row = 0; row < std::min<RowNumber>(source.rows.size(), 20); ++row) {
    Trail trail{.store = &store};
    source.task->trace(row, trail);
    for (const Need& need : trail.needs) {
      try {
        store.add(need.key, answer_call(std::get<CallInquiry>(need.inquiry.what)));
      } catch (const Error& error) {
        require(error.kind() == ErrorKind::invalid_request, std::string("a bad line fails alone: ") + error.what());
        store.add(need.key, {.error = error});
      }
    }
    const RenderedRow rendered = source.task->render(row, trail = {.store = &store});
    const std::string line = rendered.output + rendered.errors;
    require(std::ranges::count(line, '\n') == 1 && succeeds([&] { parse_json(line, "a line"); }),
            "each line gets one line of JSON");
  }
  succeeds([&] { tokenize_body(batch_engine(), parse_json(input, "the body")); });
  succeeds([&] { detokenize_body(batch_engine(), parse_json(input, "the body")); });
}

std::vector<std::string> batch_seeds() {
  const auto line = [](std::string_view path, std::string body) {
    std::erase(body, '\n');
    return fmt::format(R"({{"custom_id": "a", "method": "POST", "url": "/v1/{}", "body": {{{}}}}})", path, body) + "\n";
  };
  const std::string embeddings = line("embeddings", R"("input": ["a", [1, 2]], "encoding_format": "base64")");
  return {
      line("chat/completions", R"("model": "m", "messages": [{"role": "system", "content": "a"}, {"role": "user",
        "content": [{"type": "text", "text": "b"}], "name": "n"}], "max_completion_tokens": 2, "n": 2, "logprobs": true,
        "top_logprobs": 2, "stop": ["x"], "chat_template_kwargs": {"a": 1}, "continue_final_message": false)"),
      line("chat/completions", R"("messages": [{"role": "assistant", "tool_calls": [{"id": "c", "type": "function",
        "function": {"name": "f", "arguments": "{}"}}]}], "tools": [{"type": "function", "function": {"name": "f",
        "parameters": {"properties": {"a": {"$ref": "#/$defs/a"}}, "$defs": {"a": {"const": 1}}}, "strict": true}}],
        "tool_choice": "required", "parallel_tool_calls": false)"),
      line("chat/completions", R"("messages": [{"role": "user", "content": "a"}], "response_format": {"type":
        "json_schema", "json_schema": {"name": "s", "schema": {"enum": [1, 2]}}}, "seed": 1, "min_tokens": 0)"),
      line("completions", R"("prompt": [[1, 2], "ab"], "max_tokens": 2, "echo": true, "logprobs": 1, "top_k": 3,
        "temperature": 0.5, "top_p": 0.9, "min_p": 0.1, "logit_bias": {"5": -2}, "repetition_penalty": 1.1,
        "frequency_penalty": 1, "stop_token_ids": [7], "return_token_ids": true, "ignore_eos": false)"),
      embeddings + "\r\n" + embeddings + R"({"custom_id": "b", "body": {"prompt": )",
      "[" + embeddings + "]",
      R"({"custom_id": "a", "prompt": "a", "tokens": [97], "messages": [{"role": "user", "content": "a"}]})",
  };
}

const Registration kBatch(
    {"batch", run_batch, batch_seeds, {"openai", "job/tasks/batch_task.cpp", "serve/model_info.cpp"}, 300});

}  // namespace
}  // namespace millrace::fuzz
