// All that a model knows about text: its tokenizer, its chat template and the tokens that end a turn.
// Immutable: every member may be called from any thread.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "text/thinking.h"
#include "text/tokenizer.h"

namespace millrace {

struct TextOptions {
  std::string chat_template_file;     // Replaces the model's own template.
  std::string chat_template_kwargs;   // A JSON object of template variables.
  bool parse_control_tokens = false;  // Control tokens spelled out in a user's text become control tokens.
};

struct ChatOptions {
  const Json* tools = nullptr;            // OpenAI's `tools` array.
  const Json* template_kwargs = nullptr;  // An object; its members override TextOptions::chat_template_kwargs.
  bool add_generation_prompt = true;
  bool continue_final_message = false;  // End inside the last message. Overrides add_generation_prompt.
  // Turns the template's thinking off and ends the prompt past any reasoning block, so that the answer comes next.
  // It yields to variables that ask for thinking: see TextModel::asks_for_thinking.
  bool disable_thinking = false;
  bool open_thinking = false;  // Turns it on and ends the prompt inside a block, if the model can reason.
  std::optional<int64_t> now;  // What the template sees as the time. Default: template_clock().
};

struct ChatPrompt {
  std::vector<Token> tokens;
  bool in_thinking = false;  // It ends inside a reasoning block, so the reply will hold only the closing mark.
};

// The local date and time as seconds since 1970, so that a stored value reads the same in every time zone.
int64_t template_clock();

class TextModel {
 public:
  // Also reads chat_template.jinja, and the stop ids of config.json and generation_config.json, where they exist.
  // A model without a chat template loads; only the chat members then throw.
  explicit TextModel(const FileSource& files, const TextOptions& options = {});
  ~TextModel();

  // Throws if the tokenizer cannot belong to a model with this many embedding rows.
  void check_fits(int vocab_size) const;

  const Tokenizer& tokenizer() const;
  const std::string& chat_template() const;  // Its source; empty if there is none.
  const std::string& tool_template() const;  // Likewise, of the one that replaces it where there are tools.

  // Whether the template tells the model about ChatOptions::tools. If not, it leaves them out, as in transformers.
  bool shows_tools() const;

  // The configs' EOS ids, the tokenizer's, and the end-of-turn token.
  std::span<const Token> stop_tokens() const;

  // What the template writes after an assistant's reply, or else the tokenizer's EOS.
  std::optional<Token> end_of_turn() const;

  // The marks of a reasoning block, for a model that can reason.
  const std::optional<Thinking>& thinking() const;

  // Whether the model can reason and these variables, or else TextOptions', set enable_thinking (or `thinking`).
  bool asks_for_thinking(const Json* template_kwargs = nullptr) const;

  // Appends what leads from `tokens`, which end inside a block or with its closing mark, to the answer.
  void close_thinking(std::vector<Token>& tokens) const;

  // A raw completion prompt, whose author writes its markup: control tokens are recognised. BOS is added if the
  // tokenizer asks for it and the text does not begin with it.
  std::vector<Token> encode_prompt(std::string_view text) const;

  // A user's text by itself, as for an embedding: BOS likewise, but control tokens' spellings stay text.
  std::vector<Token> encode_document(std::string_view text) const;

  // The same for one text or a pair, cut to `limit` tokens if there is one.
  FramedText encode_texts(std::string_view first, std::optional<std::string_view> second,
                          std::optional<int> limit = {}) const;

  // Roles and texts of any kind, such as a reranker's `query` and `document`, through the chat template.
  std::vector<Token> encode_turns(std::span<const std::pair<std::string, std::string>> turns,
                                  bool add_generation_prompt) const;

  // `messages` is OpenAI's array, as the client sent it: these check it and throw Error (invalid_request).
  std::vector<Token> encode_chat(const Json& messages, const ChatOptions& options = {}) const;
  ChatPrompt encode_chat_prompt(const Json& messages, const ChatOptions& options = {}) const;
  std::string render_chat(const Json& messages, const ChatOptions& options = {}) const;

  // The tokens that follow the generation prompt (with thinking disabled) when the assistant's whole reply is
  // `label`. The last of them is the end-of-turn token.
  std::vector<Token> encode_label(std::string_view label) const;

  // What the template puts between the generation prompt and a reply: a space for Mistral, mostly nothing.
  const std::string& reply_prefix() const;

 private:
  struct State;
  std::unique_ptr<const State> state_;
};

}  // namespace millrace
