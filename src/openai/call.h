// One validated call of OpenAI's API: the engine requests that answer it, and how to word the answer.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/request.h"
#include "openai/tools.h"

namespace millrace {

class TextModel;

enum class Endpoint { chat, completions, responses, embeddings, classify, score, rerank };

constexpr bool generates_text(Endpoint endpoint) { return endpoint < Endpoint::embeddings; }

// Whether a chat reply may open a block of reasoning, or starts inside one.
enum class Reasoning { none, possible, open };

// From a path such as "/v1/chat/completions". Azure's batch files leave out the "/v1".
std::optional<Endpoint> find_endpoint(std::string_view path);

// The paths that `find_endpoint` knows, for a message.
std::string endpoint_list();

std::string_view endpoint_route(Endpoint endpoint);  // Below the API's root, as in "/chat/completions".

// As in "chatcmpl-".
std::string_view response_id_prefix(Endpoint endpoint);

struct ResponseFormat {
  Endpoint endpoint = Endpoint::chat;
  std::string model;                      // The name of the adapter or model that answers.
  std::shared_ptr<const TextModel> text;  // Null without a tokenizer.
  int choices_per_prompt = 1;
  bool logprobs = false;
  bool echo = false;
  bool is_held = false;         // To a schema or a pattern, so that a part of the text is of no use.
  bool continues_text = false;  // Chat: the reply goes on from the last message, so it keeps a leading space.
  bool base64 = false;
  bool is_truncated = false;  // A text to pool was cut, as the request allowed.
  int most_results = 0;       // Rerank. 0: all.
  bool return_token_ids = false;
  bool spell_tokens_as_ids = false;  // "token_id:N"
  bool skip_special_tokens = true;
  bool report_cached_tokens = true;
  bool stream = false;
  bool stream_usage = false;
  bool usage_in_every_chunk = false;
  bool prompt_logprobs = false;  // In vLLM's form.
  Reasoning reasoning = Reasoning::none;
  std::vector<std::string> labels;       // Chat: the reply is the likeliest of these. Classify: the classes.
  std::shared_ptr<const Json> settings;  // What an answer of the Responses API repeats of its request.
  std::optional<ToolUse> tools;
  std::vector<Token> stop_tokens;  // Chat: all that can end a choice, the model's included.
};

struct Call {
  std::vector<Request> requests;          // One for each prompt or embedding input.
  std::vector<std::string> prompt_texts;  // With `echo`, and the documents to rerank: one for each request.
  ResponseFormat format;
};

}  // namespace millrace
