#include "quantize/gguf_tokenizer.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/json.h"
#include "base/log.h"
#include "formats/gguf/vocabulary.h"
#include "text/text_model.h"
#include "text/tokenizer_spec.h"

namespace millrace {
namespace {

// Byte-level vocabularies spell the 68 bytes that do not print as the characters from U+0100 on.
std::string byte_level_spelling(std::string_view bytes) {
  std::string spelled;
  for (const char letter : bytes) {
    const int byte = static_cast<uint8_t>(letter);
    const int code = byte <= 0x20                   ? 0x100 + byte
                     : byte >= 0x7F && byte <= 0xA0 ? 0xA2 + byte
                     : byte == 0xAD                 ? 0x143
                                                    : byte;
    if (code >= 0x80) spelled += static_cast<char>(0xC0 | code >> 6);
    spelled += static_cast<char>(code < 0x80 ? code : 0x80 | (code & 0x3F));
  }
  return spelled;
}

struct GgufPieces {
  std::vector<std::string> spellings;
  std::vector<PieceType> types;

  void add_to(GgufKeys& keys) const {
    keys.list("tokenizer.ggml.tokens", GgufType::string, spellings);
    keys.list("tokenizer.ggml.token_type", GgufType::i32, types);
  }
};

// One for each row of the embeddings.
GgufPieces list_pieces(const WordModel& model, int rows) {
  GgufPieces pieces;
  const Vocabulary& vocabulary = model.vocabulary;
  for (Token id = 0; id < rows; ++id) {
    const auto kind = vocabulary.contains(id) ? vocabulary.kind(id) : Vocabulary::Kind::none;
    std::string spelling =
        kind == Vocabulary::Kind::none ? fmt::format("[PAD{}]", id) : std::string(vocabulary.bytes(id));
    PieceType type = kind == Vocabulary::Kind::none ? PieceType::unused : PieceType::user_defined;
    if (kind == Vocabulary::Kind::control) {
      type = id == model.unknown ? PieceType::unknown : PieceType::control;
    } else if (kind == Vocabulary::Kind::piece) {
      type = PieceType::normal;
      spelling = model.byte_level ? byte_level_spelling(spelling) : with_space_marks(spelling);
    } else if (spelling.size() == 1 && !model.fallback_bytes.empty() &&
               model.fallback_bytes[static_cast<uint8_t>(spelling[0])] == id && vocabulary.find(spelling) != id) {
      type = PieceType::byte;
      spelling = fmt::format("<0x{:02X}>", static_cast<uint8_t>(spelling[0]));
    }
    pieces.spellings.push_back(std::move(spelling));
    pieces.types.push_back(type);
  }
  return pieces;
}

struct RankedMerge {
  uint32_t rank;
  Token left;
  Token right;
  Token result;
};

// Every pair that merges, first to last.
std::vector<RankedMerge> list_merges(const WordModel& model) {
  std::vector<RankedMerge> merges;
  const Vocabulary& vocabulary = model.vocabulary;
  for (Token id = 0; id < vocabulary.size(); ++id) {
    const std::string_view bytes = vocabulary.bytes(id);
    if (vocabulary.kind(id) != Vocabulary::Kind::piece) continue;
    for (size_t cut = 1; cut < bytes.size(); ++cut) {
      const Token left = vocabulary.find(bytes.substr(0, cut));
      const Token right = vocabulary.find(bytes.substr(cut));
      if (left == kAbsentToken || right == kAbsentToken) continue;
      const Merge merge = model.ranks.empty() ? model.merges.find(left, right) : Merge{id, model.ranks[id]};
      if (merge.result == id) merges.push_back({merge.rank, left, right, id});
    }
  }
  std::ranges::sort(merges, {},
                    [](const RankedMerge& merge) { return std::tuple(merge.rank, merge.left, merge.right); });
  return merges;
}

// Asks the GGUF reader what each of its rules comes to, on a vocabulary of single bytes.
std::string_view matching_rule(const TokenizerSpec& wanted) {
  GgufPieces bytes{{}, std::vector(256, PieceType::normal)};
  for (int byte = 0; byte < 256; ++byte)
    bytes.spellings.push_back(byte_level_spelling(std::string(1, static_cast<char>(byte))));
  for (const PreTokenizerRule& rule : pre_tokenizer_rules()) {
    GgufKeys keys;
    keys.text("tokenizer.ggml.model", "gpt2");
    keys.text("tokenizer.ggml.pre", rule.name);
    bytes.add_to(keys);
    const GgufMetadata metadata = keys.read_back();
    const std::string text = dump_json(GgufVocabulary(metadata).tokenizer_json());
    const TokenizerSpec made = read_tokenizer([&](const std::string& name) {
      return name == "tokenizer.json" ? std::optional(Bytes(std::vector(text.begin(), text.end()))) : std::nullopt;
    });
    if (made.patterns != wanted.patterns || made.dummy_prefix != wanted.dummy_prefix) continue;
    // No refusal: many models descend from a Llama 3 that lacked ignore_merges, and llama.cpp takes them too.
    const auto warn_unless = [&](bool is_same, std::string_view setting) {
      if (is_same) return;
      log_warning("GGUF cannot state this tokenizer's {}, so the file will give some texts other tokens", setting);
    };
    warn_unless(made.nfc == wanted.nfc, "normalizer");
    warn_unless(made.model.whole_words == wanted.model.whole_words, "ignore_merges");
    return rule.name;
  }
  fail("GGUF cannot describe how this tokenizer splits text: use --format int4 or fp8");
}

void add_byte_level_keys(const TokenizerSpec& tokenizer, const GgufPieces& pieces, GgufKeys& keys) {
  std::vector<std::string> merges;
  for (const RankedMerge& merge : list_merges(tokenizer.model)) {
    merges.push_back(pieces.spellings[merge.left] + " " + pieces.spellings[merge.right]);
  }
  keys.text("tokenizer.ggml.model", "gpt2");
  keys.text("tokenizer.ggml.pre", matching_rule(tokenizer));
  keys.list("tokenizer.ggml.merges", GgufType::string, merges);
}

// The piece with the highest score is made first, so scores fall with the rank of a piece's first merge.
void add_sentencepiece_keys(const TokenizerSpec& tokenizer, const GgufPieces& pieces, GgufKeys& keys) {
  if (!tokenizer.patterns.empty() || tokenizer.model.fallback_bytes.empty()) {
    fail(
        "GGUF cannot describe this tokenizer, which is neither byte-level nor SentencePiece's: use --format int4 or "
        "fp8");
  }
  constexpr float kNeverMerged = -1e9F;
  std::vector<float> scores(pieces.types.size(), kNeverMerged);
  float score = 0;
  uint32_t last_rank = 0;
  for (const RankedMerge& merge : list_merges(tokenizer.model)) {
    if (std::exchange(last_rank, merge.rank) != merge.rank) --score;
    scores[merge.result] = std::max(scores[merge.result], score);
  }
  keys.text("tokenizer.ggml.model", "llama");
  keys.text("tokenizer.ggml.pre", "default");
  keys.list("tokenizer.ggml.scores", GgufType::f32, scores);
  keys.flag("tokenizer.ggml.add_space_prefix", tokenizer.dummy_prefix != DummyPrefix::never);
  if (tokenizer.model.unknown != kAbsentToken) keys.size("tokenizer.ggml.unknown_token_id", tokenizer.model.unknown);
}

}  // namespace

void add_tokenizer_keys(const SourceModel& source, GgufKeys& keys) {
  const TextModel text(source.files());
  text.check_fits(source.spec.vocab_size);
  const TokenizerSpec tokenizer = read_tokenizer(source.files());
  if (tokenizer.model.kind != WordModel::Kind::bpe || tokenizer.word_breaks != WordBreaks::none ||
      tokenizer.normalizer.steps() > (tokenizer.nfc ? 1U : 0U)) {
    fail("GGUF cannot describe this tokenizer's model or normalizer: use --format int4 or fp8");
  }
  const GgufPieces pieces = list_pieces(tokenizer.model, source.spec.vocab_size);
  (tokenizer.model.byte_level ? add_byte_level_keys : add_sentencepiece_keys)(tokenizer, pieces, keys);
  pieces.add_to(keys);

  // llama.cpp lets Phi's role tokens swallow white space only if the model's name says that it is a Phi-3.
  const bool swallows = source.spec.family == "phi3" && std::ranges::any_of(tokenizer.added, &AddedToken::strip_right);
  keys.text("general.name", swallows ? source.name + " (Phi-3)" : source.name);
  if (tokenizer.bos) keys.size("tokenizer.ggml.bos_token_id", *tokenizer.bos);
  if (tokenizer.eos) keys.size("tokenizer.ggml.eos_token_id", *tokenizer.eos);
  if (const std::optional<Token> end = text.end_of_turn()) keys.size("tokenizer.ggml.eot_token_id", *end);
  keys.flag("tokenizer.ggml.add_bos_token", tokenizer.adds_bos);
  keys.flag("tokenizer.ggml.add_eos_token", tokenizer.adds_eos);
  if (!text.chat_template().empty()) keys.text("tokenizer.chat_template", text.chat_template());
  if (!text.tool_template().empty()) keys.text("tokenizer.chat_template.tool_use", text.tool_template());
}

}  // namespace millrace
