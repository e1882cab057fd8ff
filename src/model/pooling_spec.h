// What becomes of a model's final hidden states, other than tokens: a vector, classes or a score. As plain data.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "backend/sampling.h"

namespace millrace {

class Checkpoint;
class ConfigReader;
struct ModelSpec;

// What a model was trained for. A scorer has one output: a reranker, or a model that rates one text.
enum class ModelRole { chat, embedder, classifier, scorer };

enum class Pooling { last, mean, cls };  // cls: the first token.
enum class HeadCurve { none, tanh, relu, gelu, unit_length };
enum class Squash { none, sigmoid, softmax };

// A linear module if it has `outputs`, then `curve`, then a LayerNorm if it has `norm`.
struct HeadLayer {
  std::string file;  // In the model's folder. Empty: among the checkpoint's own tensors.
  std::string module;
  int outputs = 0;
  HeadCurve curve = HeadCurve::none;
  std::string norm;
};

struct PoolingSpec {
  bool is_multi_label() const { return role == ModelRole::classifier && squash != Squash::softmax; }

  ModelRole role = ModelRole::chat;
  std::optional<Pooling> pooling;  // None: it was not trained to pool, and the user has to choose.
  std::vector<HeadLayer> head;
  // In place of `head`: the logit of the first, less that of the second if there is one.
  std::vector<Token> scored_tokens;

  bool normalizes = true;  // Of vectors, last of all.
  std::vector<std::string> labels;
  Squash squash = Squash::none;
  bool needs_pair = false;
  std::optional<Token> padding;  // A decoder's head reads the last token that is not this.

  // From text to tokens.
  std::map<std::string, std::string> prompts;  // By name.
  std::string default_prompt;
  bool pools_prompt = true;
  bool lowers_case = false;
  bool uses_chat_template = false;
  bool adds_generation_prompt = false;
};

// The first of config.json's `architectures`, or nothing.
std::string read_architecture(const ConfigReader& config);

// The role, labels and squash of a model for sequence classification.
void read_classes(const ConfigReader& config, PoolingSpec& spec);

// Applies what sentence-transformers' files say, if the folder has them. Throws for a module that is not supported.
void read_sentence_modules(const Checkpoint& checkpoint, ModelSpec& spec);

}  // namespace millrace
