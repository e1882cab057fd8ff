#include "job/tasks/batch_task.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

#include "base/json.h"
#include "base/json_text.h"
#include "base/thread_pool.h"
#include "job/identity.h"
#include "openai/parameters.h"
#include "openai/response.h"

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

class BatchTask final : public JobTask {
 public:
  BatchTask(const JobSpec& spec, const Input& input, RowNumber end) : input_(input), spec_(spec) {
    if (!spec.batch.endpoint) require_batch_file();
    find_repeated_ids(end);
  }

  void identify(const Json& identity) override {
    repeatable_key_ = question_digest(identity, /*samples=*/false).hex();
    sampled_key_ = question_digest(identity, /*samples=*/true).hex();
  }

  std::span<const ModelChoice> models() const override { return {&spec_.model, 1}; }

  void trace(RowNumber row, Trail& trail) const override { answer_of(row, trail); }

  RenderedRow render(RowNumber row, Trail& trail) const override {
    const std::optional<Answer> answer = answer_of(row, trail);
    if (!trail.needs.empty()) return {};
    const std::optional<std::string> id = custom_id(row);
    const std::string start =
        fmt::format(R"({{"id":"batch_req_{}","custom_id":{})", row, id ? json_string(*id) : "null");
    if (trail.error) return {.errors = start + error_members(row, *trail.error)};
    // An engine's body begins {"id":"chatcmpl-", and the row's number completes that.
    std::string body = answer_text(*answer);
    if (const size_t end = body.find("\","); body.starts_with(R"({"id":")") && end != body.npos && body[end - 1] == '-')
      body.insert(end, std::to_string(row));
    return {
        .output = fmt::format(R"({},"response":{{"status_code":200,"request_id":"req_{}","body":{}}},"error":null}})"
                              "\n",
                              start, row, body),
        .hit_limit = answer->finish == FinishReason::length,
        .repeated_itself = answer->finish == FinishReason::repetition,
        .has_cut_string = answer->has_cut_string};
  }

 private:
  std::optional<Answer> answer_of(RowNumber row, Trail& trail) const {
    std::optional<Answer> answer;
    try {
      answer = trail.consult(need_of(row));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::invalid_request) throw;
      answer = Answer{.error = error};
    }
    if (answer) trail.error = answer->error;
    return answer;
  }

  // The body is split, not parsed: parsing long prompts of token ids here would keep a fast device waiting.
  Need need_of(RowNumber row) const {
    const std::string text = input_.read_text(row);
    const JsonMembers line = split_json_object(text);
    const std::string_view body_text = line.find("body");
    const JsonMembers body = split_json_object(body_text);
    const Endpoint endpoint = check_line(
        row, body.is_whole ? std::string(text).replace(body_text.data() - text.data(), body_text.size(), "{}") : text);

    Need need{.inquiry = {CallInquiry{endpoint, std::string(body_text)}, row}};
    const auto number = [&](std::string_view key) { return spelled_number(body.find(key)); };
    if (generates_text(endpoint)) {
      const std::optional<double> own = number(number("max_completion_tokens") ? "max_completion_tokens"
                                               : number("max_output_tokens")   ? "max_output_tokens"
                                               : number("max_new_tokens")      ? "max_new_tokens"
                                                                               : "max_tokens");
      const std::optional<int>& given = spec_.batch.calls.max_tokens;
      if (!own)
        need.key.limit = given.value_or(endpoint == Endpoint::completions ? -kCompletionsDefaultTokens : -INT32_MAX);
      need.max_tokens = static_cast<int>(
          std::clamp<double>(own.value_or(given.value_or(std::min(-need.key.limit, kUsualMaxTokens))), 0, 1e6));
      need.choices = static_cast<int>(std::clamp<double>(number("n").value_or(1), 1, kMaxChoicesPerPrompt));
    }
    // Each row has its own random draws, and its own ids for tool calls.
    const bool is_repeatable = !generates_text(endpoint) || number("temperature") == 0 || number("seed");
    Digester digester;
    digester.add_part(is_repeatable ? repeatable_key_ : sampled_key_);
    digester.add_part(is_repeatable && body.find("tools").empty() ? "" : line.find("custom_id"));
    digester.add_part(endpoint_route(endpoint));
    digester.add_part(body_text);
    need.key.question = digester.digest();
    return need;
  }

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

  Endpoint check_line(RowNumber row, std::string_view text) const {
    const Json line = parse_line_json(text);
    if (!line.is_object()) refuse_line("invalid_batch_line", "", "the line is not a JSON object");
    if (!member_or_null(line, "custom_id").is_string()) {
      refuse_line("invalid_batch_line", "custom_id", "'custom_id' is required and must be a string");
    }
    const auto repeat = std::ranges::lower_bound(repeated_ids_, std::pair<RowNumber, RowNumber>(row, 0));
    if (repeat != repeated_ids_.end() && repeat->first == row) {
      refuse_line("duplicate_custom_id", "custom_id",
                  fmt::format("duplicate custom_id: {} has the same", input_.place(repeat->second)));
    }
    if (const Json& method = member_or_null(line, "method");
        !method.is_null() && method != "POST" && method != "post") {
      refuse_line("invalid_batch_line", "method", "'method' must be POST");
    }
    const Json& url = member_or_null(line, "url");
    const auto endpoint = url.is_string() ? find_endpoint(url.get_ref<const std::string&>()) : std::nullopt;
    if (!endpoint) refuse_line("invalid_url", "url", "'url' must be one of " + endpoint_list());
    if (spec_.batch.endpoint && endpoint != spec_.batch.endpoint)
      refuse_line("invalid_url", "url", "'url' is not the batch's endpoint");
    if (!member_or_null(line, "body").is_object()) {
      refuse_line("invalid_batch_line", "body", "'body' is required and must be an object");
    }
    return *endpoint;
  }

  std::string error_members(RowNumber row, const Error& error) const {
    const Json body = error_body(error);
    Json details = body["error"];
    const int64_t line = input_.line(row);
    if (std::ranges::count(kLineErrorCodes, error.code()) == 0) {
      return fmt::format(R"(,"response":{{"status_code":400,"request_id":"req_{}","body":{}}},"error":null,"line":{}}})"
                         "\n",
                         row, dump_json(body), line);
    }
    details.erase("type");
    details["message"] = fmt::format("{}: {}", input_.place(row), error.what());
    details["line"] = line;
    return fmt::format(R"(,"response":null,"error":{},"line":{}}})"
                       "\n",
                       dump_json(details), line);
  }

  const Input& input_;
  const JobSpec& spec_;
  std::string repeatable_key_;
  std::string sampled_key_;
  std::vector<std::pair<RowNumber, RowNumber>> repeated_ids_;  // A row, and the first that has its custom_id.
};

}  // namespace

std::unique_ptr<JobTask> make_batch_task(const JobSpec& spec, const Input& input, RowNumber end) {
  return std::make_unique<BatchTask>(spec, input, end);
}

}  // namespace millrace
