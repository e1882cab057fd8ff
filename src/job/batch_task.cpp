#include "job/batch_task.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

#include "base/json.h"
#include "base/thread_pool.h"
#include "openai/parameters.h"
#include "openai/request_parser.h"
#include "openai/response.h"
#include "table/json_text.h"

namespace millrace {
namespace {

// Errors with these codes concern the line rather than its request, and have no HTTP response.
constexpr std::string_view kLineErrorCodes[] = {"invalid_json_line", "invalid_batch_line", "invalid_url",
                                                "duplicate_custom_id", "row_too_large"};

[[noreturn]] void refuse_line(const std::string& code, const std::string& param, const std::string& message) {
  throw Error(message, ErrorKind::invalid_request, param, code);
}

const Json& member_or_null(const Json& object, std::string_view key) {
  static const Json null;
  const auto found = object.find(key);
  return found != object.end() ? *found : null;
}

// Nothing for any other JSON value.
std::optional<double> spelled_number(std::string_view value) {
  double number = 0;
  const bool is_number = std::from_chars(value.data(), value.data() + value.size(), number).ec == std::errc();
  return is_number && std::isfinite(number) ? std::optional(number) : std::nullopt;
}

// Rows with equal bodies share their error, so a fault in the body is placed from the body's start, not the line's.
Json parse_line_json(std::string_view text) {
  try {
    try {
      return parse_json(text, "the line");
    } catch (const Error&) {
      const std::string_view body = split_json_object(text).find("body");
      if (body.starts_with('{')) parse_json(body, "the line's body");
      throw;
    }
  } catch (const Error& error) {
    refuse_line("invalid_json_line", "", error.what());
  }
}

struct BatchLine {
  Endpoint endpoint;
  Json body;
};

class BatchTask final : public JobTask {
 public:
  BatchTask(const JobSpec& spec, const Input& input, std::span<const RowNumber> rows)
      : input_(input),
        endpoint_(spec.endpoint),
        options_{.max_tokens = spec.max_tokens, .pooling = spec.pooling, .tool_format = spec.tool_format} {
    if (!endpoint_) require_batch_file();
    if (!rows.empty()) find_repeated_ids(rows.back() + 1);
  }

  // The body is split, not parsed: parsing long prompts of token ids here would keep a fast device waiting.
  RowSketch sketch(RowNumber row) const override {
    const std::string text = input_.read_text(row);
    const std::string_view body_text = split_json_object(text).find("body");
    const JsonMembers body = split_json_object(body_text);
    if (!body.is_whole) return {};
    const std::string envelope = std::string(text).replace(body_text.data() - text.data(), body_text.size(), "{}");
    const Endpoint endpoint = parse_line(row, envelope).endpoint;

    RowSketch sketch;
    for (const std::string_view key : {"model", "tools", "messages", "prompt", "input"}) sketch.text += body.find(key);
    const auto number = [&](std::string_view key) { return spelled_number(body.find(key)); };
    if (endpoint != Endpoint::embeddings) {
      const int usual = options_.max_tokens.value_or(endpoint == Endpoint::chat ? 1024 : 16);
      const std::optional<double> newer = number("max_completion_tokens");
      const std::optional<double> limit = newer ? newer : number("max_tokens");
      sketch.max_tokens = static_cast<int>(std::clamp(limit.value_or(usual), 0.0, 1e6));
      sketch.is_limit_usual = !limit && !options_.max_tokens;
      sketch.choices = static_cast<int>(std::clamp<double>(number("n").value_or(1), 1, kMaxChoicesPerPrompt));
    }
    const bool is_repeatable = endpoint == Endpoint::embeddings || number("temperature") == 0 || number("seed");
    if (is_repeatable && body.find("tools").empty()) {  // The id of a tool call follows from its row.
      sketch.twin = digest_of(body_text);
      sketch.twin->low += static_cast<uint64_t>(endpoint);
    }
    return sketch;
  }

  void bind(const EngineView& engine, const JobStamp& stamp) override {
    options_.model_name = stamp.model_name;
    options_.now = stamp.template_time;
    created_ = stamp.created;
    parser_.emplace(engine, options_);
  }

  PreparedRow prepare(RowNumber row) const override {
    const BatchLine line = parse_line(row, input_.read_text(row));
    return {parser_->parse(line.endpoint, line.body, row)};
  }

  RowResult conclude(const PreparedRow& row, const CallResult& answer) const override {
    Outcome outcome = Outcome::stop;
    for (const Event& choice : answer.choices()) {
      if (row.call.format.is_json) require_whole_json(choice);
      if (choice.finish == FinishReason::length) outcome = Outcome::length;
      if (choice.finish == FinishReason::repetition) outcome = Outcome::repetition;
    }
    const std::string_view id = response_id_prefix(row.call.format.endpoint);
    return {.outcome = outcome, .json = dump_json(response_body(row.call, answer, id, created_))};
  }

  RowResult reject(const Error& error) const override {
    return {.outcome = Outcome::failed, .json = dump_json(error_body(error))};
  }

  std::string header() const override { return ""; }

  RenderedRow render(RowNumber row, const RowResult& result) const override {
    const std::optional<std::string> id = custom_id(row);
    const std::string start =
        fmt::format(R"({{"id":"batch_req_{}","custom_id":{})", row, id ? json_string(*id) : "null");
    if (result.outcome == Outcome::failed) return {.errors = start + error_members(row, result.json)};
    // The body begins {"id":"chatcmpl-", and the row's number completes that.
    const std::string_view body = result.json;
    const size_t id_end = body.find("\",");
    if (id_end == std::string_view::npos) refuse_result(row);
    return {fmt::format(R"({},"response":{{"status_code":200,"request_id":"req_{}","body":{}{}{}}},"error":null}})"
                        "\n",
                        start, row, body.substr(0, id_end), row, body.substr(id_end))};
  }

 private:
  // A table given without --prompt would otherwise load the model only to fail on every row.
  void require_batch_file() const {
    constexpr RowNumber kRowsTried = 100;
    for (RowNumber row = 0; row < std::min(input_.rows(), kRowsTried); ++row) {
      if (input_.size(row) > kMaxRowBytes) return;
      const std::string text = input_.read_text(row);
      const JsonMembers line = split_json_object(text);
      if (text.starts_with('{') && !line.is_whole && input_.rows() == 1) return;
      if (!line.find("custom_id").empty() || !line.find("method").empty() || line.find("body").starts_with('{')) return;
    }
    if (input_.rows() == 0) return;
    fail_usage("{} is not an OpenAI batch file, whose lines have custom_id, url and body. For a table, give --prompt.",
               input_.name());
  }

  // Found even in a line that breaks further on, so that its error can be matched to its request.
  std::optional<std::string> custom_id(RowNumber row) const {
    try {
      const std::string text = input_.read_text(row);
      const JsonMembers line = split_json_object(text);
      if (line.find("custom_id").starts_with('"')) return json_value_text(line.find("custom_id"));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::invalid_request) throw;
    }
    return std::nullopt;
  }

  // Rows of other shards count too: a shard's rows fare as they would in the whole job.
  void find_repeated_ids(RowNumber end) {
    std::vector<std::pair<Digest, RowNumber>> ids(end);
    ThreadPool(row_thread_count()).parallel_for(end, [&](int64_t row, int /*thread*/) {
      const std::optional<std::string> id = custom_id(row);
      ids[row] = {id ? digest_of(*id) : Digest{0, static_cast<uint64_t>(row)}, row};
    });
    std::ranges::sort(ids);
    for (size_t i = 1, first = 0; i < ids.size(); ++i) {
      if (ids[i].first != ids[first].first) first = i;
      if (first != i) repeated_ids_.emplace_back(ids[i].second, ids[first].second);
    }
    std::ranges::sort(repeated_ids_);
  }

  BatchLine parse_line(RowNumber row, std::string_view text) const {
    Json line = parse_line_json(text);
    if (!line.is_object()) refuse_line("invalid_batch_line", "", "the line is not a JSON object");
    if (!member_or_null(line, "custom_id").is_string()) {
      refuse_line("invalid_batch_line", "custom_id", "'custom_id' is required and must be a string");
    }
    const auto repeat = std::ranges::lower_bound(repeated_ids_, std::pair<RowNumber, RowNumber>(row, 0));
    if (repeat != repeated_ids_.end() && repeat->first == row) {
      refuse_line("duplicate_custom_id", "custom_id",
                  fmt::format("duplicate custom_id: line {} has the same", input_.line(repeat->second)));
    }
    if (const Json& method = member_or_null(line, "method");
        !method.is_null() && method != "POST" && method != "post") {
      refuse_line("invalid_batch_line", "method", "'method' must be POST");
    }
    const Json& url = member_or_null(line, "url");
    const auto endpoint = url.is_string() ? find_endpoint(url.get_ref<const std::string&>()) : std::nullopt;
    if (!endpoint)
      refuse_line("invalid_url", "url", "'url' must be /v1/chat/completions, /v1/completions or /v1/embeddings");
    if (endpoint_ && endpoint != endpoint_) refuse_line("invalid_url", "url", "'url' is not the batch's endpoint");
    if (!member_or_null(line, "body").is_object()) {
      refuse_line("invalid_batch_line", "body", "'body' is required and must be an object");
    }
    return {*endpoint, std::move(line["body"])};
  }

  [[noreturn]] void refuse_result(RowNumber row) const {
    fail("the journal's result for line {} is not one that a batch job writes. Give --overwrite to start afresh.",
         input_.line(row));
  }

  std::string error_members(RowNumber row, std::string_view stored) const {
    Json details = member_or_null(parse_json(stored, "a result in the journal"), "error");
    if (!member_or_null(details, "message").is_string()) refuse_result(row);
    const int64_t line = input_.line(row);
    const std::string code = details["code"].is_string() ? details["code"].get<std::string>() : "";
    if (std::ranges::count(kLineErrorCodes, code) == 0) {
      return fmt::format(R"(,"response":{{"status_code":400,"request_id":"req_{}","body":{}}},"error":null,"line":{}}})"
                         "\n",
                         row, stored, line);
    }
    details.erase("type");
    details["message"] = fmt::format("line {}: {}", line, details["message"].get<std::string>());
    details["line"] = line;
    return fmt::format(R"(,"response":null,"error":{},"line":{}}})"
                       "\n",
                       dump_json(details), line);
  }

  const Input& input_;
  std::optional<Endpoint> endpoint_;
  ParserOptions options_;
  std::optional<RequestParser> parser_;
  int64_t created_ = 0;
  std::vector<std::pair<RowNumber, RowNumber>> repeated_ids_;  // A row, and the first that has its custom_id.
};

}  // namespace

std::unique_ptr<JobTask> make_batch_task(const JobSpec& spec, const Input& input, std::span<const RowNumber> rows) {
  return std::make_unique<BatchTask>(spec, input, rows);
}

}  // namespace millrace
