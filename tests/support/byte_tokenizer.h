// A tokenizer.json whose first 256 tokens are the bytes.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <vector>

namespace millrace::testing {

// <|end|> is 256 and <|turn|> 257. `longer` tokens follow them, spelled as the file does; no merge makes them.
inline std::string byte_tokenizer(const std::vector<std::string_view>& longer = {}) {
  std::string vocab;
  for (int byte = 0, spare = 256; byte < 256; ++byte) {
    const bool printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
    vocab += fmt::format(R"("\u{:04x}": {}, )", printable ? byte : spare++, byte);
  }
  for (size_t i = 0; i < longer.size(); ++i) vocab += fmt::format(R"("{}": {}, )", longer[i], 258 + i);
  return R"({"added_tokens": [{"id": 256, "content": "<|end|>", "special": true},
                              {"id": 257, "content": "<|turn|>", "special": true}],
             "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "use_regex": true},
             "decoder": {"type": "ByteLevel"},
             "model": {"type": "BPE", "merges": [], "vocab": {)" +
         vocab + R"("<|end|>": 256, "<|turn|>": 257}}})";
}

}  // namespace millrace::testing
