#include "ask/answerer.h"

#include <algorithm>

#include "base/json.h"
#include "base/thread_pool.h"

namespace millrace {

Json parse_call_body(const CallInquiry& call) {
  try {
    return parse_json(call.body, "the line's body");
  } catch (const Error& error) {
    throw Error(error.what(), ErrorKind::invalid_request, "", "invalid_json_line");
  }
}

std::string inquiry_text(const Inquiry& inquiry) {
  std::string text;
  if (const auto* row = std::get_if<RowInquiry>(&inquiry.what)) {
    // What comes before the row's prompt is the same for all rows, so a mark can stand for it.
    const Question& question = *row->question;
    size_t mark = std::hash<std::string>()(question.system.value_or("")) ^ std::hash<std::string>()(question.adapter);
    for (const Example& example : question.examples) mark = mark * 31 + std::hash<std::string>()(example.prompt);
    text.assign(reinterpret_cast<const char*>(&mark), sizeof mark) += question.prompt.fill(row->values);
  } else if (const auto* call = std::get_if<CallInquiry>(&inquiry.what)) {
    const JsonMembers body = split_json_object(call->body);
    for (const std::string_view key : {"model", "tools", "messages", "prompt", "input"}) text += body.find(key);
  }
  return text;
}

int row_thread_count() { return std::min(default_thread_count(), 12); }

}  // namespace millrace
