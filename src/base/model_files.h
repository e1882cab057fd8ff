// Names of files in a model's folder that several layers must agree on.
#pragma once

#include <array>
#include <string_view>

namespace millrace {

// Where transformers saves the chat template that is named tool_use.
inline constexpr const char* kToolTemplateFile = "additional_chat_templates/tool_use.jinja";

// What sentence-transformers adds to a folder, besides its modules' own folders.
inline constexpr std::array kSentenceFiles = {"modules.json", "sentence_bert_config.json",
                                              "config_sentence_transformers.json"};

// Such as "1_Pooling/config.json" or "2_Dense/model.safetensors".
constexpr bool is_module_file(std::string_view name) {
  const size_t digits = name.find_first_not_of("0123456789");
  const std::string_view file = name.substr(name.find('/') + 1);
  return digits > 0 && digits < name.size() && name[digits] == '_' &&
         (file == "config.json" || file == "model.safetensors");
}

}  // namespace millrace
