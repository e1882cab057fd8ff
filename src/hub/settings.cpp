#include "hub/settings.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <initializer_list>

#include "base/error.h"

namespace millrace {
namespace {

constexpr long kUsualPatienceSeconds = 30;
constexpr long kMostPatienceSeconds = 86400;

// The first of `names` that is set and not empty.
std::string setting(std::initializer_list<const char*> names, const std::string& fallback = {}) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return fallback;
}

// $NAME and ${NAME}, as a service's or a container's settings leave them. One that is not set stays as it is.
std::string with_variables(std::string path) {
  constexpr const char* kNameLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
  for (size_t at = path.find('$'); at != std::string::npos; at = path.find('$', at)) {
    const size_t braces = path[at + 1] == '{' ? 1 : 0;
    const size_t start = at + 1 + braces;
    const size_t end = std::min(path.find_first_not_of(kNameLetters, start), path.size());
    const char* value = std::getenv(path.substr(start, end - start).c_str());
    const bool expands = value != nullptr && (braces == 0 || path[end] == '}');
    if (expands) path.replace(at, end + braces - at, value);
    at += expands ? std::strlen(value) : 1;
  }
  return path;
}

std::filesystem::path path_setting(std::initializer_list<const char*> names, const std::filesystem::path& fallback) {
  const std::string path = setting(names, fallback.string());
  return with_variables(path == "~" || path.starts_with("~/") ? setting({"HOME"}, ".") + path.substr(1) : path);
}

bool is_switched_on(std::initializer_list<const char*> names) {
  std::string value = setting(names);
  for (char& letter : value) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

std::string read_token(const std::filesystem::path& home) {
  std::string token = setting({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (token.empty()) std::ifstream(path_setting({"HF_TOKEN_PATH"}, home / "token")) >> token;
  if (token.starts_with("\xEF\xBB\xBF")) token.erase(0, 3);
  std::erase_if(token, [](unsigned char letter) { return std::isspace(letter) != 0; });
  return token;
}

}  // namespace

HubSettings HubSettings::from_environment() {
  const std::filesystem::path home =
      path_setting({"HF_HOME"}, path_setting({"XDG_CACHE_HOME"}, "~/.cache") / "huggingface");
  HubSettings settings;
  settings.cache = path_setting({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub");
  settings.offline = is_switched_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
  if (!is_switched_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) settings.token = read_token(home);

  settings.endpoint = setting({"HF_ENDPOINT"}, "https://huggingface.co");
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  if (!settings.endpoint.starts_with("https://") && !settings.endpoint.starts_with("http://")) {
    fail("HF_ENDPOINT must start with https:// or http://, but is \"{}\"", settings.endpoint);
  }
  const long patience = std::strtol(setting({"HF_HUB_DOWNLOAD_TIMEOUT"}).c_str(), nullptr, 10);
  settings.patience_seconds =
      static_cast<int>(patience > 0 ? std::min(patience, kMostPatienceSeconds) : kUsualPatienceSeconds);
  return settings;
}

}  // namespace millrace
