#include "bench/target/stream_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>

#include "base/json.h"

namespace millrace {
namespace {

constexpr size_t kLongestEvent = 16 << 20;

// Null where the path leads nowhere.
const Json& json_at(const Json& root, std::initializer_list<const char*> path) {
  static const Json absent;
  const Json* value = &root;
  for (const char* key : path) {
    const auto found = value->find(key);
    if (found == value->end()) return absent;
    value = &*found;
  }
  return *value;
}

std::optional<int> count_in(const Json& value) {
  return value.is_number_integer() && value >= 0 && value < 1 << 30 ? std::optional(value.get<int>()) : std::nullopt;
}

bool has_output(const Json& choice) {
  const auto filled = [](const Json& value) {
    return value.is_string() ? !value.get_ref<const std::string&>().empty() : !value.empty();
  };
  const auto in_delta = [&](const char* key) { return filled(json_at(choice, {"delta", key})); };
  return filled(json_at(choice, {"text"})) ||
         std::ranges::any_of(
             std::initializer_list<const char*>{"content", "reasoning_content", "reasoning", "tool_calls", "refusal"},
             in_delta);
}

// A server's words, fit for one line of a terminal.
std::string excerpt(std::string_view text) {
  std::string line(text.substr(0, 300));
  std::ranges::replace_if(line, [](unsigned char c) { return c < ' ' || c == 0x7F; }, ' ');
  return line;
}

}  // namespace

void StreamReader::feed(int status, std::string_view bytes, BenchClock::time_point time) {
  if (unread_.size() > kLongestEvent || !trace_.error.empty()) return;
  unread_ += bytes;
  if (status != 200) return;
  size_t start = 0;
  for (size_t end = 0; (end = unread_.find('\n', start)) != std::string::npos; start = end + 1) {
    read_line(std::string_view(unread_).substr(start, end - start), time);
  }
  unread_.erase(0, start);
}

void StreamReader::read_line(std::string_view line, BenchClock::time_point time) {
  if (!line.starts_with("data:") || !trace_.error.empty()) return;
  const size_t start = line.find_first_not_of(" \r", 5);
  if (start == std::string_view::npos) return;
  line.remove_prefix(start);
  if (line.starts_with("[DONE]")) {
    saw_done_ = true;
    return;
  }
  try {
    const Json chunk = parse_json(line, "an event from the server");
    if (!json_at(chunk, {"error"}).is_null()) fail("the stream ended with {}", excerpt(line));
    read_chunk(chunk, time);
  } catch (const Error& error) {
    trace_.error = error.what();
  }
}

void StreamReader::read_chunk(const Json& chunk, BenchClock::time_point time) {
  const Json& usage = json_at(chunk, {"usage"});
  const std::optional<int> total = count_in(json_at(usage, {"completion_tokens"}));
  if (total) {
    usage_tokens_ = total;
    trace_.prompt_tokens = count_in(json_at(usage, {"prompt_tokens"})).value_or(trace_.prompt_tokens);
    trace_.cached_tokens = count_in(json_at(usage, {"prompt_tokens_details", "cached_tokens"}));
  }
  const Json& choices = json_at(chunk, {"choices"});
  if (!choices.is_array() || choices.empty()) return;
  if (const Json& reason = json_at(choices[0], {"finish_reason"}); reason.is_string()) {
    finish_reason_ = reason.get<std::string>();
  }
  if (!counts_each_chunk_) counts_each_chunk_ = total.has_value();
  const int tokens = *counts_each_chunk_ && total ? *total - trace_.output_tokens : has_output(choices[0]) ? 1 : 0;
  if (tokens <= 0) return;
  trace_.arrivals.push_back({time, tokens});
  trace_.output_tokens += tokens;
}

void StreamReader::finish(int status, const std::string& transport_error) {
  if (!trace_.error.empty()) return;
  if (!transport_error.empty()) {
    trace_.error = transport_error;
  } else if (status != 200) {
    trace_.error = fmt::format("HTTP {}: {}", status, excerpt(unread_));
  } else if (finish_reason_.empty() && !(saw_done_ && counts_each_chunk_)) {
    trace_.error = counts_each_chunk_ ? "the stream broke off" : "the answer is not a stream of OpenAI's chunks";
  } else if (finish_reason_ == "error" || finish_reason_ == "abort") {
    trace_.error = "the stream ended with the finish reason " + finish_reason_;
  } else {
    trace_.output_tokens = usage_tokens_.value_or(finish_reason_ == "length" ? max_tokens_ : trace_.output_tokens);
  }
}

}  // namespace millrace
