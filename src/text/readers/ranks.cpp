// Llama 3's tokenizer.model, in tiktoken's format. Its control tokens are in tokenizer_config.json.
#include <algorithm>
#include <string>

#include "base/error.h"
#include "text/readers/readers.h"

namespace millrace {
namespace {

constexpr size_t kLlama3Ranks = 128000;
constexpr std::string_view kLlama3Pattern = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|)"
                                            R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

bool decode_base64(std::string_view text, std::string& bytes) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  bytes.clear();
  uint32_t buffer = 0;
  int bits = 0;
  for (const char digit : text.substr(0, text.find('='))) {
    const size_t value = kDigits.find(digit);
    if (value == std::string_view::npos) return false;
    buffer = buffer << 6 | static_cast<uint32_t>(value);
    bits += 6;
    if (bits < 8) continue;
    bits -= 8;
    bytes += static_cast<char>(buffer >> bits);
  }
  return !bytes.empty();
}

}  // namespace

bool looks_like_ranks(std::string_view bytes) { return bytes.substr(0, 6).ends_with("== 0"); }

TokenizerSpec read_ranks(std::string_view text) {
  TokenizerSpec spec;
  BpeModel& model = spec.model;
  std::string bytes;
  for (size_t begin = 0; begin < text.size();) {
    const size_t end = std::min(text.find_first_of("\r\n", begin), text.size());
    const std::string_view line = text.substr(begin, end - begin);
    begin = end + 1;
    if (line.empty()) continue;
    const auto rank = static_cast<uint32_t>(model.ranks.size());
    if (!line.ends_with(' ' + std::to_string(rank)) || !decode_base64(line.substr(0, line.find(' ')), bytes)) {
      fail("tokenizer.model: line {} is not a piece in base64 followed by its rank", rank + 1);
    }
    model.vocabulary.set(rank, bytes, Vocabulary::Kind::piece);
    model.ranks.push_back(rank);
  }
  if (model.ranks.size() != kLlama3Ranks) {
    fail(
        "tokenizer.model has {} ranks, so it is not Llama 3's, and such a file does not say how text is split; add "
        "the model's tokenizer.json",
        model.ranks.size());
  }
  model.vocabulary.index();
  model.byte_level = true;
  model.whole_words = true;
  spec.patterns.emplace_back(kLlama3Pattern);
  spec.adds_bos = true;
  return spec;
}

}  // namespace millrace
