// An engine's events as an answer of OpenAI's Responses API: whole, or as its server-sent events. Not thread-safe.
#pragma once

#include <cstdint>
#include <string>

#include "base/json.h"
#include "openai/call_result.h"
#include "openai/reply_reader.h"

namespace millrace {

class ResponsesWriter {
 public:
  // `call` must outlive the writer.
  ResponsesWriter(const Call& call, std::string id, int64_t created, int64_t prompt_tokens);

  // What to send for an event that has no error, if the call is streamed.
  std::string write(const Event& event);

  Json body() const;  // As far as it has come.

 private:
  void count_reasoning(std::span<const Token> tokens);
  void emit(const std::string& type, Json event);
  void open_item(const char* id_prefix, Json item);
  void add_text(bool is_reasoning, const std::string& text);
  void add_call(const ToolCall& call);
  void close_item(const char* status);
  Json place() const;

  const ResponseFormat& format_;
  std::string id_;
  int64_t created_;
  uint64_t key_;
  ReplyReader reader_;
  Json output_ = Json::array();
  bool has_open_item_ = false;
  FinishReason finish_ = FinishReason::none;
  bool has_cut_string_ = false;
  Usage usage_;
  int64_t reasoning_tokens_ = 0;
  std::string counted_tail_;  // Of their text.
  int64_t sequence_ = 0;
  std::string events_;
};

}  // namespace millrace
