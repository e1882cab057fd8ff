// Tokenizers' files in each of their forms, and the tokenizer that is made of them.
#include <fmt/format.h>

#include <algorithm>

#include "base/json.h"
#include "base/utf8.h"
#include "fuzz/target.h"
#include "text/detokenizer.h"
#include "text/readers/readers.h"
#include "text/text_model.h"
#include "text/token_trie.h"

namespace millrace::fuzz {
namespace {

std::string proto_field(int number, std::string_view bytes) {
  return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(bytes.size())}.append(bytes);
}

std::string proto_piece(std::string_view text, char type, std::string_view score = "\x01\x01\x80\xBF") {
  return proto_field(1, proto_field(1, text).append("\x15").append(score).append({'\x18', type}));
}

// The 256 fallback tokens would draw most mutations, so an input has "@BYTES@" in their place.
std::optional<Bytes> with_fallback_bytes(const Parts& parts, const std::string& name) {
  constexpr std::string_view kMark = "@BYTES@";
  std::string text(parts[name]);
  const size_t mark = text.find(kMark);
  if (mark == std::string::npos) return parts.file(name);
  std::string tokens;
  for (int byte = 0; byte < 256; ++byte) {
    const std::string piece = fmt::format("<0x{:02X}>", byte);
    tokens += name == "tokenizer.model" ? proto_piece(piece, 6) : fmt::format(R"("{}": {}, )", piece, 32 + byte);
  }
  text.replace(mark, kMark.size(), tokens);
  return Bytes(std::vector<char>(text.begin(), text.end()));
}

void run_tokenizer(std::string_view input) {
  const Parts parts(input);
  // A whole file of ranks has 128,000 lines, so only the reading of its lines is within reach.
  if (parts.find("ranks")) succeeds([&] { read_ranks(parts["ranks"]); });
  const TextModel model([&](const std::string& name) { return with_fallback_bytes(parts, name); });
  const Tokenizer& tokenizer = model.tokenizer();
  const auto check = [&](const std::vector<Token>& tokens) {
    for (const Token token : tokens) require(token >= 0 && token < tokenizer.size(), "tokens are in the vocabulary");
    require(is_valid_utf8(detokenize(tokenizer, tokens, {.stop = {"ba"}})), "decoded text is UTF-8");
  };
  const std::string_view text = parts["text"];
  check(model.encode_prompt(text));
  check(model.encode_document(text));
  check(tokenizer.encode_continuation(text));
  check(model.encode_chat({{{"role", "user"}, {"content", text}}}));
  check(model.encode_label(text));
  if (tokenizer.size() < 1000) tokenizer.trie().below(text);
}

std::vector<std::string> tokenizer_seeds() {
  const std::string text = part("text", "ab  a<s> b</s><x>\n12 e\u0301\u00e9 \u2581\U0001F600");
  const std::string config = part("tokenizer_config.json", R"({"bos_token": {"content": "<s>"}, "eos_token": "</s>",
      "add_bos_token": true, "tokenizer_class": "Qwen2Tokenizer", "additional_special_tokens": ["</s>"],
      "added_tokens_decoder": {"0": {"content": "<s>", "special": true}, "1": {"content": "</s>", "rstrip": true}},
      "chat_template": [{"name": "default", "template": "{% for m in messages %}{{ m.content }}</s>{% endfor %}"}]})") +
                             part("generation_config.json", R"({"eos_token_id": [1, 2]})");
  const std::string byte_level = R"({"normalizer": {"type": "NFC"}, "decoder": {"type": "ByteLevel"},
      "added_tokens": [{"id": 9, "content": "<x>", "lstrip": true, "normalized": true, "special": false}],
      "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Digits", "individual_digits": true},
          {"type": "Split", "pattern": {"Regex": " ?\\p{L}+|\\s+(?!\\S)|\\s"}, "behavior": "Isolated"},
          {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]},
      "post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {}}],
          "special_tokens": {"<s>": {"ids": [0]}}},
      "model": {"type": "BPE", "ignore_merges": true, "merges": [["a", "b"], "Ġ a"],
          "vocab": {"a": 2, "b": 3, "ab": 4, "\u0120": 5, "Ġa": 6, "1": 7, "Ã": 8}}})";
  const auto spaced = [](std::string_view stages, std::string_view bytes) {
    return fmt::format(R"({{{}, "added_tokens": [{{"id": 9, "content": "<x>", "normalized": true, "special": true}}],
        "model": {{"byte_fallback": {}, "fuse_unk": true, "unk_token": "?", "merges": ["a b", "▁ a", "▁ ▁"],
            "vocab": {{{}"a": 2, "b": 3, "ab": 4, "▁": 5, "▁a": 6, "▁▁": 7, "?": 8}}}}}})",
                       stages, !bytes.empty(), bytes);
  };
  const std::string_view normalized = R"("normalizer": {"type": "Sequence", "normalizers": [
      {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
      "decoder": {"type": "Sequence", "decoders": [{"type": "Fuse"},
          {"type": "Strip", "content": " ", "start": 1, "stop": 0}]})";
  const std::string_view metaspace = R"("decoder": {"type": "Metaspace"},
      "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false})";
  const std::string pieces = proto_piece("<s>", 3) + proto_piece("</s>", 3) + proto_piece("<unk>", 2) +
                             proto_piece("a", 1) + proto_piece("b", 1) + proto_piece("ab", 1, "\x01\x01\x01\xC0") +
                             proto_piece("▁", 1) + proto_piece("▁a", 1) + proto_piece("<x>", 4) + proto_piece("z", 5) +
                             proto_field(2, "\x18\x02") + proto_field(3, std::string_view("\x18\x01\x20\x00", 4));
  const std::string word_piece = R"({"decoder": {"type": "WordPiece"}, "pre_tokenizer": {"type": "BertPreTokenizer"},
      "normalizer": {"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "lowercase": true},
      "post_processor": {"type": "BertProcessing", "cls": ["<s>", 0], "sep": ["</s>", 1]},
      "model": {"type": "WordPiece", "unk_token": "?", "max_input_chars_per_word": 9,
          "vocab": {"<s>": 0, "</s>": 1, "a": 2, "##b": 3, "e": 4, "?": 5}}})";
  const std::string unigram = R"({"decoder": {"type": "Metaspace"},
      "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFKC"}, {"type": "Lowercase"},
          {"type": "Precompiled", "precompiled_charsmap": "CAAAAAAEAAAAAAAAYQA="}]},
      "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"},
      "model": {"type": "Unigram", "unk_id": 2,
          "vocab": [["<s>", 0], ["</s>", 0], ["?", 0], ["a", -2.5], ["▁", -1], ["▁ab", -3], ["b", -4]]}})";
  return {
      text + config + part("tokenizer.json", word_piece),
      text + config + part("tokenizer.json", unigram),
      text + config + part("tokenizer.json", byte_level),
      text + config + part("tokenizer.json", spaced(normalized, "@BYTES@")),
      text + config + part("tokenizer.json", spaced(metaspace, "")),
      text + config + part("tokenizer.model", pieces) + part("ranks", "IQ== 0\r\nYWJj 1\n"),
      text + config + part("tokenizer.model", pieces + "@BYTES@") + part("added_tokens.json", R"({"<y>": 300})"),
      text + config + part("vocab.json", R"({"a": 2, "b": 3, "ab": 4, "\ud83d\ude00": 5})") +
          part("merges.txt", "#version: 0.2\r\na b\n") + part("special_tokens_map.json", R"({"pad_token": "</s>"})"),
  };
}

const Registration kTokenizer({"tokenizer",
                               run_tokenizer,
                               tokenizer_seeds,
                               {"text/readers", "text/tokenizer_spec.cpp", "text/text_model.cpp"},
                               600});

}  // namespace
}  // namespace millrace::fuzz
