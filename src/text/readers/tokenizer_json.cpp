// The tokenizers library's tokenizer.json, and the vocab.json and merges.txt that came before it.
#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <utility>

#include "base/json.h"
#include "text/readers/json_cursor.h"
#include "text/readers/readers.h"
#include "text/unicode.h"

namespace millrace {
namespace {

constexpr std::string_view kQwenPattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// Byte-level vocabularies write a printable byte as that character, and the 68 others as U+0100 onwards.
constexpr auto kByteOfCharacter = [] {
  std::array<int16_t, 256 + 68> table{};
  for (int byte = 0, next = 256; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    table[byte] = -1;
    table[printable ? byte : next++] = static_cast<int16_t>(byte);
  }
  return table;
}();

// Appends the bytes that `piece` stands for. Returns false if no text is ever spelled that way.
bool append_piece(std::string& out, std::string_view piece, bool byte_level) {
  if (!byte_level) {
    append_without_space_marks(out, piece);
    return piece.find(' ') == std::string_view::npos;
  }
  for (size_t position = 0; position < piece.size();) {
    const auto lead = static_cast<uint8_t>(piece[position]);
    const unicode::Decoded character = lead < 0x80 ? unicode::Decoded{lead} : unicode::decode(piece, position);
    if (character.code >= kByteOfCharacter.size() || kByteOfCharacter[character.code] < 0) return false;
    out += static_cast<char>(kByteOfCharacter[character.code]);
    position += character.size;
  }
  return true;
}

// `bytes` is working memory.
void add_piece(WordModel& model, int64_t id, std::string_view piece, std::string& bytes) {
  bytes.clear();
  if (model.kind == WordModel::Kind::word_piece) {
    model.vocabulary.set(id, token_bytes(model, piece), Vocabulary::Kind::piece);
  } else if (const int byte = model.fallback_bytes.empty() ? -1 : fallback_byte(piece); byte >= 0) {
    model.vocabulary.set(id, std::string(1, static_cast<char>(byte)), Vocabulary::Kind::literal);
    model.fallback_bytes[byte] = static_cast<Token>(id);
  } else if (append_piece(bytes, piece, model.byte_level)) {
    model.vocabulary.set(id, bytes, Vocabulary::Kind::piece);
  } else {
    model.vocabulary.set(id, piece, Vocabulary::Kind::literal);
  }
}

void read_vocab(JsonCursor cursor, std::string_view unknown, WordModel& model) {
  std::string bytes;
  cursor.members([&](std::string_view piece) {
    const int64_t id = cursor.integer();
    add_piece(model, id, piece, bytes);
    if (!unknown.empty() && piece == unknown) model.unknown = static_cast<Token>(id);
  });
  model.vocabulary.index();
}

// Unigram's list of pieces and their scores.
void read_scored_vocab(JsonCursor cursor, WordModel& model) {
  std::string bytes;
  cursor.elements([&] {
    cursor.expect('[');
    add_piece(model, std::ssize(model.scores), cursor.string(), bytes);
    cursor.expect(',');
    const std::string_view number = cursor.skip();
    double& score = model.scores.emplace_back(NAN);
    std::from_chars(number.data(), number.data() + number.size(), score);
    if (!std::isfinite(score)) fail("tokenizer.json: piece {} has no score", model.scores.size() - 1);
    cursor.expect(']');
  });
  model.vocabulary.index();
}

// Turns the pieces of each merge into ids.
class MergeReader {
 public:
  MergeReader(WordModel& model, std::string_view file) : model_(model), file_(file) {}

  void add_half(std::string_view piece) {
    if (halves_ == 0) bytes_.clear();
    reachable_ = append_piece(bytes_, piece, model_.byte_level) && (halves_ == 0 || reachable_);
    if (halves_++ == 0) cut_ = bytes_.size();
  }

  void add_line(std::string_view line) {
    const size_t space = line.find(' ');
    add_half(line.substr(0, space));
    if (space != std::string_view::npos) add_half(line.substr(space + 1));
  }

  void end_merge() {
    if (std::exchange(halves_, 0) != 2) fail("{}: merge {} is not a pair", file_, pairs_.size() + 1);
    if (!reachable_) return;
    const std::string_view both = bytes_;
    const Vocabulary& vocabulary = model_.vocabulary;
    pairs_.push_back(
        {vocabulary.find(both.substr(0, cut_)), vocabulary.find(both.substr(cut_)), vocabulary.find(both)});
    if (std::ranges::count(pairs_.back(), kAbsentToken) > 0) {
      fail("{}: merge {} uses a piece that the vocabulary lacks", file_, pairs_.size());
    }
  }

  void finish() {
    model_.merges = MergeTable(pairs_.size());
    uint32_t rank = 0;
    for (const auto& [left, right, result] : pairs_) model_.merges.set(left, right, {result, rank++});
  }

 private:
  WordModel& model_;
  std::string_view file_;
  std::vector<std::array<Token, 3>> pairs_;
  std::string bytes_;
  size_t cut_ = 0;
  int halves_ = 0;
  bool reachable_ = true;
};

void read_merges(JsonCursor cursor, WordModel& model) {
  MergeReader reader(model, cursor.file());
  cursor.elements([&] {
    if (cursor.peek() == '[') {
      cursor.elements([&] { reader.add_half(cursor.string()); });
    } else {
      reader.add_line(cursor.string());
    }
    reader.end_merge();
  });
  reader.finish();
}

// Older files do not name it.
WordModel::Kind read_model_kind(const Json& model, std::string_view vocab) {
  const char* likely = vocab.starts_with('[')                       ? "Unigram"
                       : model.contains("max_input_chars_per_word") ? "WordPiece"
                                                                    : "BPE";
  const std::string type = model.value("type", likely);
  if (type == "Unigram") return WordModel::Kind::unigram;
  if (type == "WordPiece" && model.value("continuing_subword_prefix", "##") == "##") return WordModel::Kind::word_piece;
  if (type == "WordPiece") fail("tokenizer.json: a continuing_subword_prefix other than ## is not supported");
  if (type != "BPE") fail("tokenizer.json: the model type {} is not supported, only BPE, WordPiece and Unigram", type);
  for (const char* option : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const Json value = model.value(option, Json());
    if (value.is_string() ? !value.get_ref<const std::string&>().empty() : !value.is_null() && value != 0)
      fail("tokenizer.json: the option {} is not supported", option);
  }
  return WordModel::Kind::bpe;
}

}  // namespace

TokenizerSpec read_tokenizer_json(std::string_view text, const Json& config) {
  constexpr std::string_view kFile = "tokenizer.json";
  Json root = Json::object();
  Json model = Json::object();
  std::string_view vocab;
  std::string_view merges;
  JsonCursor cursor(text, kFile);
  cursor.members([&](std::string_view key) {
    if (key != "model") {
      root[std::string(key)] = parse_json(cursor.skip(), kFile);
      return;
    }
    cursor.members([&](std::string_view option) {
      if (option == "vocab" || option == "merges") {
        (option == "vocab" ? vocab : merges) = cursor.skip();
      } else {
        model[std::string(option)] = parse_json(cursor.skip(), kFile);
      }
    });
  });
  TokenizerSpec spec;
  WordModel& words = spec.model;
  words.kind = read_model_kind(model, vocab);
  const bool is_bpe = words.kind == WordModel::Kind::bpe;
  if (vocab.empty() || (is_bpe && merges.empty())) fail("tokenizer.json lacks a vocabulary or merges");

  read_stages(root, config, spec);
  for (const Json& entry : root.value("added_tokens", Json::array())) {
    spec.added.push_back(read_added_token(entry, read_token_id(entry.at("id"), kFile)));
  }
  words.whole_words = model.value("ignore_merges", false);
  words.fuse_unknown = model.value("fuse_unk", false);
  words.longest_word = model.value("max_input_chars_per_word", words.longest_word);
  if (words.whole_words && !words.byte_level) {
    fail("tokenizer.json: ignore_merges is supported for byte-level tokenizers only");
  }
  if (model.value("byte_fallback", false) && words.marks_spaces()) words.fallback_bytes.assign(256, kAbsentToken);
  if (words.kind == WordModel::Kind::unigram) {
    read_scored_vocab({vocab, kFile}, words);
    words.unknown = read_token_id(model.value("unk_id", Json()), "tokenizer.json: unk_id");
  } else {
    read_vocab({vocab, kFile}, configured_token(model, "unk_token"), words);
  }
  if (is_bpe) read_merges({merges, kFile}, words);
  if (!is_bpe && !words.vocabulary.contains(words.unknown)) fail("tokenizer.json has no token for unknown text");
  return spec;
}

TokenizerSpec read_vocab_and_merges(std::string_view vocab, std::string_view merges, std::string_view tokenizer_class) {
  TokenizerSpec spec;
  spec.model.byte_level = true;
  spec.nfc = tokenizer_class.starts_with("Qwen2Tokenizer");
  if (!spec.nfc && !tokenizer_class.starts_with("GPT2Tokenizer")) {
    fail(
        "vocab.json and merges.txt do not say how text is split, and the tokenizer_class \"{}\" is neither "
        "Qwen2Tokenizer nor GPT2Tokenizer; add the model's tokenizer.json",
        tokenizer_class);
  }
  if (spec.nfc) spec.normalizer.add(unicode::append_nfc);
  spec.patterns.emplace_back(spec.nfc ? kQwenPattern : kGpt2Pattern);
  read_vocab({vocab, "vocab.json"}, "", spec.model);

  MergeReader reader(spec.model, "merges.txt");
  for (size_t begin = 0; begin < merges.size();) {
    const size_t end = std::min(merges.find('\n', begin), merges.size());
    std::string_view line = merges.substr(begin, end - begin);
    if (line.ends_with('\r')) line.remove_suffix(1);
    if (!line.empty() && !(begin == 0 && line.starts_with("#version"))) {
      reader.add_line(line);
      reader.end_merge();
    }
    begin = end + 1;
  }
  reader.finish();
  return spec;
}

}  // namespace millrace
