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

enum class Endpoint { chat, completions, embeddings };

// From a path such as "/v1/chat/completions".
std::optional<Endpoint> find_endpoint(std::string_view path);

// The paths that `find_endpoint` knows, for a message.
std::string endpoint_list();

std::string_view endpoint_route(Endpoint endpoint);  // Below the API's root, as in "/chat/completions".

// "chatcmpl-", "cmpl-" or "embd-".
std::string_view response_id_prefix(Endpoint endpoint);

struct ResponseFormat {
  Endpoint endpoint = Endpoint::chat;
  std::string model;                      // The name of the adapter or model that answers.
  std::shared_ptr<const TextModel> text;  // Null without a tokenizer.
  int choices_per_prompt = 1;
  bool logprobs = false;
  bool echo = false;
  bool is_json = false;         // The text is held to a schema.
  bool continues_text = false;  // Chat: the reply goes on from the last message, so it keeps a leading space.
  bool base64 = false;
  bool return_token_ids = false;
  bool spell_tokens_as_ids = false;  // "token_id:N"
  bool skip_special_tokens = true;
  bool report_cached_tokens = true;
  bool stream = false;
  bool stream_usage = false;
  bool usage_in_every_chunk = false;
  std::optional<ToolUse> tools;
  std::vector<Token> stop_tokens;  // Chat: all that can end a choice, the model's included.
};

struct Call {
  std::vector<Request> requests;          // One for each prompt or embedding input.
  std::vector<std::string> prompt_texts;  // With `echo`: one for each request.
  ResponseFormat format;
};

}  // namespace millrace
