// The part of RequestParser that reads a chat request.
#include <climits>
#include <set>
#include <utility>

#include "base/json.h"
#include "openai/fields.h"
#include "openai/parameters.h"
#include "openai/request_parser.h"
#include "text/text_model.h"

namespace millrace {
namespace {

constexpr size_t kMostLabelsPerCall = 10'000;

// Sets what the template sees of it in `variables`. Nothing if the request does not say.
std::optional<bool> read_reasoning_effort(Fields& body, Json& variables) {
  const std::string* effort = body.string("reasoning_effort");
  if (effort == nullptr) return std::nullopt;
  const std::set<std::string_view> known = {"none", "minimal", "low", "medium", "high", "xhigh", "max"};
  if (!known.contains(*effort))
    body.refuse("reasoning_effort", "must be none, minimal, low, medium, high, xhigh or max");
  if (*effort != "none") variables.emplace("reasoning_effort", *effort);
  return *effort != "none";
}

Choose read_labels(Fields& body, const Json& names, const TextModel& text, ResponseFormat& format) {
  std::vector<std::vector<Token>> labels;
  if (names.empty() || names.size() > kMostLabelsPerCall) body.refuse("labels", "must hold 1 to 10,000 labels");
  for (const Json& name : names) {
    if (!name.is_string() || name.get_ref<const std::string&>().empty())
      body.refuse("labels", "must hold strings that are not empty");
    labels.push_back(text.encode_label(format.labels.emplace_back(name.get<std::string>())));
  }
  if (std::set(labels.begin(), labels.end()).size() < labels.size()) body.refuse("labels", "holds one label twice");
  if (body.number("temperature", 0, 100).value_or(0) != 0)
    body.refuse("temperature", "must be 0 with 'labels', which are scored");
  body.only("n", "1");
  body.only("stream", "false");
  return {.labels = std::make_shared<const std::vector<std::vector<Token>>>(std::move(labels)),
          .all_scores = body.boolean("logprobs").value_or(false)};
}

}  // namespace

void RequestParser::read_chat(Fields& body, Call& call) const {
  const TextModel& text = text_for("messages");
  Json variables =
      body.object("chat_template_kwargs") != nullptr ? *body.object("chat_template_kwargs") : Json::object();
  ChatOptions chat{.template_kwargs = &variables, .now = options_.now};
  if (const Json* labels = body.array("labels")) {
    chat.disable_thinking = true;
    Choose task = read_labels(body, *labels, text, call.format);
    ChatPrompt prompt = text.encode_chat_prompt(body.required("messages"), chat);
    if (text.asks_for_thinking(&variables))
      body.refuse("labels", "cannot be scored after reasoning: turn it off in 'chat_template_kwargs'");
    call.requests.push_back({.prompt = std::move(prompt.tokens), .task = std::move(task)});
    return;
  }

  ResponseFormat& format = call.format;
  Generate task = read_generation(body, format);
  if (const auto limit = body.integer("max_completion_tokens", 1, INT_MAX)) task.max_tokens = limit;
  if (task.max_tokens == 0) body.refuse("max_tokens", "must be at least 1");
  format.logprobs = body.boolean("logprobs").value_or(false);
  const int top = body.integer("top_logprobs", 0, kMaxTopLogprobs).value_or(0);
  if (top > 0 && !format.logprobs) body.refuse("top_logprobs", "needs 'logprobs' to be true");
  if (format.logprobs) task.logprobs = top;
  body.only("echo", "false");
  body.only("modalities", R"(["text"])");

  std::optional<Constraint> constraint = read_constraint(body);
  RequestedTools tools = read_tools(body, text, options_.tool_format, constraint);
  format.tools = std::move(tools.use);
  format.is_held = constraint && (constraint->kind != Constraint::Kind::calls || tools.has_answer_schema);

  const std::optional<bool> reasons = read_reasoning_effort(body, variables);
  chat.tools = tools.shown;
  chat.add_generation_prompt = body.boolean("add_generation_prompt").value_or(true);
  chat.continue_final_message = body.boolean("continue_final_message").value_or(false);
  chat.open_thinking = reasons == true || (constraint && text.asks_for_thinking(&variables));
  chat.disable_thinking = !chat.open_thinking && (reasons == false || format.is_held);
  const Json& messages = body.required("messages");
  const std::optional<Json> respelled = with_ids_for_template(messages, text);
  ChatPrompt prompt = text.encode_chat_prompt(respelled ? *respelled : messages, chat);
  if (body.boolean("add_special_tokens") == true) text.tokenizer().add_bos_and_eos(prompt.tokens);
  truncate_prompt(body, prompt.tokens, task.max_tokens);

  format.reasoning = prompt.in_thinking                                                          ? Reasoning::open
                     : text.thinking() && !chat.disable_thinking && !chat.continue_final_message ? Reasoning::possible
                                                                                                 : Reasoning::none;
  if (constraint && prompt.in_thinking) constraint->reasoning_end = text.thinking()->close;
  if (constraint) task.grammar = grammars_.get(*constraint, format.tools ? "tools" : "response_format");
  // The marks of calls and of reasoning may be control tokens.
  if ((format.tools && format.tools->format != ToolFormat::bare) ||
      (format.reasoning != Reasoning::none && text.thinking()->marks_are_special))
    task.skip_special_tokens = false;
  format.skip_special_tokens = task.skip_special_tokens;
  format.stop_tokens = task.stop_tokens;
  if (!task.ignore_eos || task.grammar) {  // Under a grammar, the engine ends a choice at them in any case.
    format.stop_tokens.insert(format.stop_tokens.end(), text.stop_tokens().begin(), text.stop_tokens().end());
  }
  task.continues_text = format.continues_text = chat.continue_final_message;
  call.requests.push_back({.prompt = std::move(prompt.tokens), .task = std::move(task)});
}

}  // namespace millrace
