// A tokenizer as plain data, whichever files it came from.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "text/added_tokens.h"
#include "text/frame.h"
#include "text/normalizer.h"
#include "text/tokenizer.h"
#include "text/word_model.h"

namespace millrace {

// Which of the stretches of text between added tokens get a space put before them.
enum class DummyPrefix {
  never,
  always,
  if_missing,        // Those that do not begin with one.
  first_if_missing,  // The text's first, if it does not begin with one.
  // The first, as SentencePiece does; later ones if missing, since templates write the space that their makers'
  // encoder would add.
  first_or_if_missing,
};

// Where words end before any pattern is applied. The white space is dropped.
enum class WordBreaks { none, white_space, white_space_and_punctuation };

struct TokenizerSpec {
  WordModel model;
  std::vector<AddedToken> added;

  Normalizer normalizer;
  bool nfc = false;  // It has that step.
  WordBreaks word_breaks = WordBreaks::none;
  DummyPrefix dummy_prefix = DummyPrefix::never;
  bool strips_leading_space = false;

  std::vector<std::string> patterns;  // Each splits the words that the one before it made.
  bool splits_at_spaces = false;      // Every space begins a word.

  std::optional<Token> bos;
  std::optional<Token> eos;
  bool adds_bos = false;
  bool adds_eos = false;
  bool has_bert_frame = false;  // The config's word on BOS and EOS does not count.
  Frame pair_frame;             // Empty: two texts follow one another within BOS and EOS.
};

// SentencePiece's U+2581, which stands for a space.
inline constexpr std::string_view kSpaceMark = "\xE2\x96\x81";

void append_without_space_marks(std::string& out, std::string_view text);

std::string_view without_byte_order_mark(const Bytes& file);

// The JSON object in a model's file; an empty one if there is no such file.
Json read_config(const FileSource& files, const std::string& name);

// tokenizer_config.json, completed by the special_tokens_map.json of older checkpoints.
Json read_tokenizer_config(const FileSource& files);

// The spelling in a member such as "bos_token", which is a string or an object. Empty if there is none.
std::string configured_token(const Json& config, const std::string& key);

// Throws unless `id` is an integer that fits.
Token read_token_id(const Json& id, std::string_view where);

TokenizerSpec read_tokenizer(const FileSource& files);

}  // namespace millrace
