// What llama.cpp's converter changes in a Hugging Face checkpoint. The reader undoes it and the writer does it.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace millrace {

inline constexpr const char* kGgufRopeDivisors = "rope_freqs.weight";
inline constexpr const char* kGgufShortFactors = "rope_factors_short.weight";
inline constexpr const char* kGgufLongFactors = "rope_factors_long.weight";

class GgufConventions {
 public:
  // `architecture` is GGUF's word: Mistral's is "llama".
  GgufConventions(std::string_view architecture, size_t head_dim) : architecture_(architecture), head_dim_(head_dim) {}

  // Between "model.layers.0.self_attn.q_proj.weight" and "blk.0.attn_q.weight". Empty for an unknown tensor.
  std::optional<std::string> gguf_name(std::string_view name) const { return translate(name, true); }
  std::optional<std::string> plain_name(std::string_view gguf_name) const { return translate(gguf_name, false); }

  // Whether the rows of each head are interleaved, so that RoPE's pairs are neighbours; and where a row then lies.
  bool interleaves(std::string_view gguf_name) const;
  size_t interleaved_row(size_t row) const;

  // What has been added to each of the tensor's values.
  float added(std::string_view gguf_name) const;

 private:
  std::optional<std::string> translate(std::string_view name, bool to_gguf) const;

  std::string architecture_;
  size_t head_dim_;
};

// GGUF has no key for it: llama.cpp tells the 27B model, whose value differs, by its depth.
constexpr int gguf_gemma2_query_scalar(int layers, int hidden_size, int heads, int head_dim) {
  return layers == 46 ? hidden_size / heads : head_dim;
}

}  // namespace millrace
