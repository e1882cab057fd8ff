// millrace completion: the script that teaches a shell the commands, their flags and the flags' values.
#include <algorithm>
#include <cstdio>
#include <string>

#include "cli/command.h"
#include "cli/completion.h"

namespace millrace {
namespace {

// Bash splits --flag=value into three words.
constexpr const char* kBashCompletion = R"(_millrace() {
  local word words=()
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do [[ $word == = ]] || words+=("$word"); done
  mapfile -t COMPREPLY < <("${1/#\~/$HOME}" __complete "${words[@]}" "$2" 2>/dev/null)
}
complete -o default -F _millrace millrace
)";

// It works both from a folder of $fpath and when sourced.
constexpr const char* kZshCompletion = R"zsh(#compdef millrace
_millrace() {
  local -a found
  found=(${(f)"$(${~words[1]} __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (($#found)); then compadd -- $found; else _files; fi
}
if [[ $funcstack[1] == _millrace ]]; then _millrace; else compdef _millrace millrace; fi
)zsh";

constexpr const char* kFishCompletion = R"(function __millrace_complete
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    set -l found ($words[1] __complete $words[2..-1] "$current" 2>/dev/null)
    if set -q found[1]
        printf '%s\n' $found
    else
        __fish_complete_path "$current"
    end
end
complete -c millrace -f -a '(__millrace_complete)'
)";

class CompletionCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("SHELL", shell_, "The shell").one_of({"bash", "zsh", "fish"}).required();
  }

  ExitCode run() override {
    std::fputs(shell_ == "bash" ? kBashCompletion : shell_ == "zsh" ? kZshCompletion : kFishCompletion, stdout);
    return ExitCode::success;
  }

 private:
  std::string shell_;
};

const RegisterCommand<CompletionCommand> kCompletionCommand(
    {.name = "completion",
     .summary = "Print a shell's completion script",
     .example = "millrace completion bash > ~/.local/share/bash-completion/completions/millrace\n"
                "millrace completion zsh > ~/.zfunc/_millrace\n"
                "millrace completion fish > ~/.config/fish/completions/millrace.fish"});

}  // namespace

std::vector<std::string> completion_candidates(const Flags& flags, std::span<const std::string> words) {
  std::string previous = words.size() > 1 ? words[words.size() - 2] : "";
  std::ranges::replace(previous, '_', '-');
  const bool wants_flag = words.back().starts_with('-');
  std::vector<std::string> found;
  if (wants_flag) found.emplace_back("--help");
  for (const Flag& flag : flags.all()) {
    if (!flag.value_name.empty() && std::ranges::count(flag.names, previous) > 0) return flag.choices;
    if (flag.is_hidden) continue;
    if (wants_flag) found.insert(found.end(), flag.names.begin(), flag.names.end());
    if (!wants_flag && flag.names.empty()) found.insert(found.end(), flag.choices.begin(), flag.choices.end());
  }
  return found;
}

}  // namespace millrace
