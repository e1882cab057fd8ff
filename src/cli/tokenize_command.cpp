// millrace tokenize: shows what the model will see.
#include <climits>
#include <cstdio>
#include <iostream>
#include <string>
#include <vector>

#include "base/json.h"
#include "base/log.h"
#include "cli/command.h"
#include "formats/checkpoint.h"
#include "hub/hub.h"
#include "openai/fields.h"
#include "settings/engine_flags.h"
#include "text/detokenizer.h"
#include "text/text_model.h"

namespace millrace {
namespace {

class TokenizeCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("--text", prints_text_, "Print each line's rendered text, as a JSON string, instead of its ids.");
    add_model_flags(flags, options_);
  }

  ExitCode run() override {
    const auto checkpoint = open_checkpoint(resolve_model(options_.model, {options_.revision, false}));
    const TextModel model([&](const std::string& name) { return checkpoint->file(name); },
                          {options_.chat_template_file, options_.chat_template_kwargs, options_.parse_control_tokens});
    std::ios::sync_with_stdio(false);
    ExitCode code = ExitCode::success;
    std::string line;
    for (int64_t number = 1; std::ferror(stdout) == 0 && std::getline(std::cin, line); ++number) {
      if (number == 1) take_byte_order_mark(line);
      if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
      std::string result = "null";
      try {
        result = dump_json(convert(model, parse_json(line, "it")));
      } catch (const Error& error) {
        log_warning("line {}: {}", number, error.what());
        code = ExitCode::rows_failed;
      }
      std::puts(result.c_str());
      if (std::cin.rdbuf()->in_avail() <= 0) std::fflush(stdout);  // The other side may be waiting for this answer.
    }
    return code;
  }

 private:
  static void take_byte_order_mark(std::string& line) {
    if (line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
    if (line.starts_with("\xFF\xFE") || line.starts_with("\xFE\xFF")) {
      fail("standard input is UTF-16; convert it with `iconv -f UTF-16 -t UTF-8`");
    }
  }

  Json convert(const TextModel& model, const Json& line) const {
    if (line.is_string()) {
      const MarkedText text(line.get<std::string>(), !options_.parse_control_tokens);
      return prints_text_ ? line : Json(model.tokenizer().encode(text));
    }
    if (line.is_array() && !line.empty() && line[0].is_number()) return decode(model.tokenizer(), line);
    if (line.is_array()) return convert_chat(model, line, {});
    if (!line.contains("messages") && !line.contains("prompt") && !line.contains("text")) {
      fail("expected a string, an array of messages or of ids, or an object with messages, a prompt or a text");
    }
    Fields fields(line);
    if (fields.string("text") != nullptr) return convert_texts(model, fields);
    if (const Json* messages = fields.any("messages")) {
      const ChatOptions options{.tools = fields.any("tools"),
                                .template_kwargs = fields.any("chat_template_kwargs"),
                                .add_generation_prompt = fields.boolean("add_generation_prompt").value_or(true),
                                .continue_final_message = fields.boolean("continue_final_message").value_or(false)};
      fields.refuse_unread();
      return convert_chat(model, *messages, options);
    }
    const std::string* prompt = fields.string("prompt");
    if (prompt == nullptr) fields.refuse("prompt", "must be a string");
    fields.refuse_unread();
    const Json tokens = model.encode_prompt(*prompt);
    return prints_text_ ? decode(model.tokenizer(), tokens) : tokens;
  }

  Json convert_texts(const TextModel& model, Fields& fields) const {
    const std::string* pair = fields.string("pair");
    const FramedText framed = model.encode_texts(
        *fields.string("text"), pair != nullptr ? std::optional<std::string_view>(*pair) : std::nullopt,
        fields.integer("truncate", 1, INT_MAX));
    fields.refuse_unread();
    if (prints_text_) return decode(model.tokenizer(), framed.tokens);
    std::vector<int> types(framed.second_text, 0);
    types.resize(framed.tokens.size(), framed.second_text > 0 ? 1 : 0);
    return {{"ids", framed.tokens}, {"types", types}, {"cut", framed.cut_tokens}};
  }

  Json convert_chat(const TextModel& model, const Json& messages, const ChatOptions& options) const {
    return prints_text_ ? Json(model.render_chat(messages, options)) : Json(model.encode_chat(messages, options));
  }

  static Json decode(const Tokenizer& tokenizer, const Json& ids) {
    std::vector<Token> tokens;
    for (const Json& id : ids) {
      if (!id.is_number_integer() || id < 0 || id >= tokenizer.size()) {
        fail("token ids are integers from 0 to {}", tokenizer.size() - 1);
      }
      tokens.push_back(id);
    }
    return detokenize(tokenizer, tokens, {.skip_special_tokens = false});
  }

  EngineOptions options_;
  bool prints_text_ = false;
};

const RegisterCommand<TokenizeCommand> kTokenizeCommand(
    {.name = "tokenize",
     .summary = "Show what the model will see: JSON Lines of texts or chats in, token ids out",
     .example =
         R"(echo '[{"role": "user", "content": "Hi"}]' | millrace tokenize HuggingFaceTB/SmolLM2-135M-Instruct)"});

}  // namespace
}  // namespace millrace
