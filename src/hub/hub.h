// Turns what a user calls a model into a local path, downloading into the Hugging Face cache if need be.
#pragma once

#include <filesystem>
#include <string>

namespace millrace {

struct HubOptions {
  std::string revision;   // A branch, tag or commit. Empty: main.
  bool weights = true;    // False: the config, tokenizer and template are enough.
  bool licenses = false;  // With the weights, their licence and notices.
};

// `model` is a folder, a file, org/name, org/name:file.gguf or org/name:TYPE; a path that exists wins over a hub name.
// Returns a folder or a GGUF file, for open_checkpoint. Throws with the cause and the remedy.
std::filesystem::path resolve_model(const std::string& model, const HubOptions& options = {});

// Whether it is the hub's, and the cache has no whole copy.
bool needs_download(const std::string& model, const std::string& revision);

// The commit at which resolve_model finds it, which stays the same for as long as the process runs. Empty for a local
// path.
std::string resolve_commit(const std::string& model, const HubOptions& options);

// The folder of a PEFT adapter that is given as a folder or as org/name.
std::filesystem::path resolve_adapter(const std::string& adapter);

}  // namespace millrace
