#include "openai/responses_writer.h"

#include <fmt/format.h>

#include <utility>

#include "base/arithmetic.h"
#include "openai/response.h"
#include "text/text_model.h"

namespace millrace {

ResponsesWriter::ResponsesWriter(const Call& call, std::string id, int64_t created, int64_t prompt_tokens)
    : format_(call.format),
      id_(std::move(id)),
      created_(created),
      key_(reply_key(id_, call.requests.front().number, 0)),
      reader_(format_, key_),
      usage_{.prompt_tokens = prompt_tokens} {}

// Up to the token that completes the closing mark.
void ResponsesWriter::count_reasoning(std::span<const Token> tokens) {
  const std::string& close = format_.text->thinking()->close;
  for (const Token token : tokens) {
    if (counted_tail_.find(close) != counted_tail_.npos) return;
    counted_tail_.erase(0, counted_tail_.size() - std::min(counted_tail_.size(), close.size()));
    counted_tail_ += format_.text->tokenizer().bytes(token);
    ++reasoning_tokens_;
  }
}

std::string ResponsesWriter::write(const Event& event) {
  if (sequence_ == 0) {
    emit("created", {{"response", body()}});
    emit("in_progress", {{"response", body()}});
  }
  if (format_.reasoning != Reasoning::none) count_reasoning(event.tokens);
  const ReplyParts parts = reader_.feed(event.text, event.finish != FinishReason::none);
  add_text(/*is_reasoning=*/true, parts.reasoning);
  add_text(/*is_reasoning=*/false, parts.content);
  for (const ToolCall& call : parts.calls) add_call(call);
  usage_.output_tokens += std::ssize(event.tokens);
  usage_.cached_tokens =
      format_.report_cached_tokens ? std::max<int64_t>(usage_.cached_tokens, event.cached_tokens) : 0;
  if (event.finish != FinishReason::none) {
    const char* status = event.finish == FinishReason::stop ? "completed" : "incomplete";
    close_item(status);
    finish_ = event.finish;
    has_cut_string_ = event.has_cut_string;
    emit(status, {{"response", body()}});
  }
  return std::exchange(events_, {});
}

Json ResponsesWriter::body() const {
  const bool is_open = finish_ == FinishReason::none;
  const bool is_cut_off = !is_open && finish_ != FinishReason::stop;
  Json body = {{"id", id_},
               {"object", "response"},
               {"created_at", created_},
               {"model", format_.model},
               {"status", is_open      ? "in_progress"
                          : is_cut_off ? "incomplete"
                                       : "completed"},
               {"error", nullptr},
               {"incomplete_details", is_cut_off ? Json{{"reason", "max_output_tokens"}} : Json()},
               {"output", output_},
               {"usage", nullptr}};
  body.update(*format_.settings);
  if (has_cut_string_) body["stop_reason"] = kFieldCut;
  if (is_open) return body;
  const bool has_reasoned = !output_.empty() && output_.front()["type"] == "reasoning";
  body["usage"] = {{"input_tokens", usage_.prompt_tokens},
                   {"input_tokens_details", {{"cached_tokens", usage_.cached_tokens}, {"cache_write_tokens", 0}}},
                   {"output_tokens", usage_.output_tokens},
                   {"output_tokens_details", {{"reasoning_tokens", has_reasoned ? reasoning_tokens_ : 0}}},
                   {"total_tokens", usage_.prompt_tokens + usage_.output_tokens}};
  return body;
}

void ResponsesWriter::emit(const std::string& type, Json event) {
  event["type"] = "response." + type;
  event["sequence_number"] = sequence_++;
  if (format_.stream) events_ += fmt::format("event: response.{}\ndata: {}\n\n", type, dump_json(event));
}

Json ResponsesWriter::place() const {
  Json where = {{"item_id", output_.back()["id"]}, {"output_index", output_.size() - 1}};
  if (output_.back().contains("content")) where["content_index"] = 0;
  return where;
}

void ResponsesWriter::open_item(const char* id_prefix, Json item) {
  close_item("completed");
  item["id"] = fmt::format("{}{:016x}", id_prefix, random_bits(~key_, output_.size()));
  item["status"] = "in_progress";
  emit("output_item.added", {{"output_index", output_.size()}, {"item", item}});
  output_.push_back(std::move(item));
  has_open_item_ = true;
}

void ResponsesWriter::add_text(bool is_reasoning, const std::string& text) {
  if (text.empty()) return;
  const char* type = is_reasoning ? "reasoning" : "message";
  const std::string part_type = is_reasoning ? "reasoning_text" : "output_text";
  if (!has_open_item_ || output_.back()["type"] != type) {
    Json item = {{"type", type}, {"content", Json::array()}};
    Json part = {{"type", part_type}, {"text", ""}};
    is_reasoning ? item["summary"] = Json::array() : item["role"] = "assistant";
    if (!is_reasoning) part["annotations"] = Json::array();
    open_item(is_reasoning ? "rs_" : "msg_", std::move(item));
    Json added = place();
    added["part"] = output_.back()["content"].emplace_back(std::move(part));
    emit("content_part.added", std::move(added));
  }
  output_.back()["content"][0]["text"].get_ref<std::string&>() += text;
  Json delta = place();
  delta["delta"] = text;
  if (!is_reasoning) delta["logprobs"] = Json::array();
  emit(part_type + ".delta", std::move(delta));
}

void ResponsesWriter::add_call(const ToolCall& call) {
  open_item("fc_", {{"type", "function_call"}, {"call_id", call.id}, {"name", call.name}, {"arguments", ""}});
  Json delta = place();
  Json done = place();
  output_.back()["arguments"] = done["arguments"] = delta["delta"] = call.arguments;
  done["name"] = call.name;
  emit("function_call_arguments.delta", std::move(delta));
  emit("function_call_arguments.done", std::move(done));
  close_item("completed");
}

void ResponsesWriter::close_item(const char* status) {
  if (!std::exchange(has_open_item_, false)) return;
  Json& item = output_.back();
  if (item.contains("content")) {
    const Json& part = item["content"][0];
    Json text = place();
    Json whole = place();
    text["text"] = part["text"];
    if (item["type"] == "message") text["logprobs"] = Json::array();
    whole["part"] = part;
    emit(part["type"].get<std::string>() + ".done", std::move(text));
    emit("content_part.done", std::move(whole));
  }
  item["status"] = status;
  emit("output_item.done", {{"output_index", output_.size() - 1}, {"item", item}});
}

}  // namespace millrace
