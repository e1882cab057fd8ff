// An OpenAI-compatible server's responses as the events that answer queries. Each function throws Error, or
// Json::exception where the response is not in OpenAI's format.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/json_fwd.h"
#include "engine/request.h"

namespace millrace::eval {

Event read_written(const Json& response, std::span<const std::string> stops);

// `space` is what stands before a word in its token.
Event read_picked(const Json& response, std::span<const std::string> words, std::string_view space);

Event read_scored(const Json& response);

}  // namespace millrace::eval
