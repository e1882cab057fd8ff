#include "openai/chunks.h"

#include <fmt/format.h>

#include <span>
#include <utility>

#include "base/json.h"
#include "openai/logprobs.h"
#include "openai/response.h"

namespace millrace {

ChunkWriter::ChunkWriter(const Call& call, std::string id, int64_t created)
    : call_(call),
      id_(std::move(id)),
      opening_(fmt::format(R"(data: {{"id":{},"object":"{}","created":{},"model":{},"choices":[)", dump_json(id_),
                           call.format.endpoint == Endpoint::chat ? "chat.completion.chunk" : "text_completion",
                           created, dump_json(call.format.model))),
      choices_(call.requests.size() * call.format.choices_per_prompt),
      unfinished_(choices_.size()) {
  for (const Request& request : call.requests) usage_.prompt_tokens += std::ssize(request.prompt);
  if (call.format.endpoint == Endpoint::responses) responses_.emplace(call, id_, created, usage_.prompt_tokens);
}

std::string ChunkWriter::write(size_t request, const Event& event) {
  if (responses_) {
    if (event.finish != FinishReason::none) --unfinished_;
    return responses_->write(event);
  }
  const ResponseFormat& format = call_.format;
  const bool is_chat = format.endpoint == Endpoint::chat;
  const size_t index = request * format.choices_per_prompt + event.choice;
  Choice& state = choices_.at(index);
  std::string events;
  if (!state.has_begun) {
    if (event.choice == 0) usage_.cached_tokens += event.cached_tokens;
    state.reader.emplace(format, reply_key(id_, call_.requests[request].number, index));
    constexpr std::string_view kRole =
        R"("delta":{"role":"assistant","content":""},"logprobs":null,"finish_reason":null)";
    if (is_chat) events = chunk(fmt::format(R"({{"index":{},{}}})", index, kRole), format.usage_in_every_chunk);
  }
  usage_.output_tokens += std::ssize(event.tokens);

  Json choice;
  choice["index"] = index;
  const bool has_text = is_chat ? describe_chat(index, event, choice) : describe_completion(index, event, choice);
  const bool ends = event.finish != FinishReason::none;
  choice["finish_reason"] = nullptr;
  if (ends) describe_finish(event, state.reader->calls() > 0, choice);
  if (format.return_token_ids) {
    choice["token_ids"] = event.tokens;
    if (!state.has_begun) choice["prompt_token_ids"] = call_.requests[request].prompt;
  }
  state.has_begun = true;
  // Tokens whose text is still held back get a chunk only if the client can learn something from it.
  if (has_text || ends || format.logprobs || format.return_token_ids || format.usage_in_every_chunk || !format.text) {
    events += chunk(dump_json(choice), format.usage_in_every_chunk);
  }
  if (ends && --unfinished_ == 0) events += (format.stream_usage ? chunk("", true) : "") + "data: [DONE]\n\n";
  return events;
}

bool ChunkWriter::describe_chat(size_t index, const Event& event, Json& choice) {
  Choice& state = choices_[index];
  Json delta = Json::object();
  const int calls_before = state.reader->calls();
  describe_reply(state.reader->feed(event.text, event.finish != FinishReason::none), calls_before, delta);
  const bool has_text = !delta.empty();
  choice["delta"] = std::move(delta);
  choice["logprobs"] = call_.format.logprobs ? chat_logprobs(call_.format, event, !state.has_begun) : Json();
  return has_text;
}

bool ChunkWriter::describe_completion(size_t index, const Event& event, Json& choice) {
  const ResponseFormat& format = call_.format;
  Choice& state = choices_[index];
  const size_t request = index / format.choices_per_prompt;
  const bool echoes = format.echo && !state.has_begun;
  choice["text"] = echoes ? call_.prompt_texts[request] + event.text : event.text;
  choice["logprobs"] = format.logprobs ? completion_logprobs(call_, request, echoes, event, state.text_offset) : Json();
  return echoes || !event.text.empty();
}

std::string ChunkWriter::chunk(std::string_view choice, bool with_usage) const {
  const std::string usage = with_usage                  ? ",\"usage\":" + dump_json(usage_body(call_.format, usage_))
                            : call_.format.stream_usage ? ",\"usage\":null"
                                                        : "";
  return fmt::format("{}{}]{}}}\n\n", opening_, choice, usage);
}

}  // namespace millrace
