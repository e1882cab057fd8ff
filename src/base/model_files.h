// Names of files in a model's folder that several layers must agree on.
#pragma once

namespace millrace {

// Where transformers saves the chat template that is named tool_use.
inline constexpr const char* kToolTemplateFile = "additional_chat_templates/tool_use.jinja";

}  // namespace millrace
