// OpenAI's chat messages, checked and put into the shape that templates are written for.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "text/jinja/value.h"

namespace millrace {

struct ChatMessage {
  std::string role;     // system, user, assistant, tool or ipython
  std::string content;  // The text parts, joined by line breaks.
  jinja::Dict other;    // Such as name, tool_call_id, and tool_calls with their arguments parsed.
};

using Conversation = std::vector<ChatMessage>;

// Throws Error (invalid_request), naming the field.
Conversation read_conversation(const Json& messages);

// For templates that take a system message only at the start: all of them as one, there.
Conversation with_one_system_message(Conversation conversation);

// For templates that take none: their text opens the first user turn.
Conversation with_system_in_user_turn(Conversation conversation);

// Everything but the roles, which are known words, is marked as the user's.
jinja::Value to_template_value(const Conversation& conversation);

}  // namespace millrace
