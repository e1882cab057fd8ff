#include "bench/target/url_target.h"

#include <future>
#include <iterator>
#include <string_view>
#include <utility>

#include "base/json.h"
#include "base/log.h"
#include "bench/target/stream_reader.h"
#include "net/stream_client.h"

namespace millrace {
namespace {

// After a space, each is one token in the common vocabularies.
constexpr std::string_view kCommonWords[] = {
    "time",  "year",  "way",   "day",   "man",   "world", "life",  "hand",  "part",  "child", "eye",   "place", "work",
    "week",  "case",  "point", "group", "fact",  "home",  "water", "room",  "area",  "money", "story", "month", "book",
    "job",   "word",  "side",  "kind",  "head",  "house", "power", "hour",  "game",  "line",  "end",   "law",   "car",
    "city",  "name",  "team",  "idea",  "body",  "back",  "face",  "level", "door",  "art",   "war",   "party", "air",
    "force", "light", "field", "road",  "paper", "music", "tree",  "table", "river", "food",  "land",  "fire"};

class UrlTarget : public Target {
 public:
  UrlTarget(const ServerOptions& options, std::string model, const std::string& prompt_format)
      : root_(api_root(options.url)), model_(std::move(model)), client_(api_key_for(options), options.timeout_seconds) {
    std::string refusals;
    for (const bool extensions : {true, false}) {
      for (const char* format : {"ids", "text", "chat"}) {
        if (prompt_format != "auto" && prompt_format != format) continue;
        format_ = format;
        extensions_ = extensions;
        const std::string refusal = probe();
        if (refusal.empty()) return;
        if (refusal.starts_with("HTTP 401")) fail("{} wants a key: see --api-key-env. {}", root_, refusal);
        if (refusals.find(refusal) == std::string::npos) refusals += "\n  " + refusal;
      }
    }
    fail("{} served no request for the model \"{}\":{}", root_, model_, refusals);
  }

  const TargetInfo& info() const override { return info_; }
  TargetCounters counters() const override { return {}; }
  void cancel_all() override { client_.cancel_all(); }

  void send(BenchPrompt prompt, Trace& trace, std::function<void()> done) override {
    start(prompt, trace, std::move(done));
  }

 private:
  Json prompt_fields(const BenchPrompt& prompt) const {
    if (prompt.body != nullptr) return *prompt.body;
    if (format_ == "ids") return {{"prompt", prompt.tokens}};
    std::string text;
    for (const Token token : prompt.tokens) {
      text.append(text.empty() ? "" : " ").append(kCommonWords[token % std::size(kCommonWords)]);
    }
    if (format_ == "text") return {{"prompt", text}};
    return {{"messages", Json::array({{{"role", "user"}, {"content", text}}})}};
  }

  std::shared_ptr<const StreamReader> start(const BenchPrompt& prompt, Trace& trace, std::function<void()> done) {
    Json body = prompt_fields(prompt);
    body["model"] = model_;
    body["max_tokens"] = prompt.output_len;
    body["temperature"] = 0;
    body["stream"] = true;
    body["stream_options"]["include_usage"] = true;
    if (extensions_) body["ignore_eos"] = body["stream_options"]["continuous_usage_stats"] = true;

    trace.prompt_tokens = static_cast<int>(prompt.tokens.size());
    const auto reader = std::make_shared<StreamReader>(trace, prompt.output_len);
    client_.start({root_ + (body.contains("messages") ? "/chat/completions" : "/completions"), dump_json(body),
                   [reader](int status, std::string_view bytes) { reader->feed(status, bytes, BenchClock::now()); },
                   [reader, done = std::move(done)](int status, const std::string& error, std::optional<double>) {
                     reader->finish(status, error);
                     done();
                   }});
    return reader;
  }

  // Returns why the server refused, if it did.
  std::string probe() {
    const Token last = info_.first_token + info_.token_count - 1;
    Trace trace;
    const auto ended = std::make_shared<std::promise<void>>();
    const auto reader =
        start({.tokens = {info_.first_token, last}, .output_len = 2}, trace, [ended] { ended->set_value(); });
    ended->get_future().wait();
    if (!trace.error.empty()) return trace.error;
    if (format_ != "ids")
      log_info("Random prompts go as {}, a word for each token, so their lengths are approximate.", format_);
    if (!extensions_) log_warning("the server does not take ignore_eos, so answers may be shorter than asked for");
    if (!reader->saw_usage())
      log_warning("the server reports no usage: an answer that stops early is counted in chunks");
    return {};
  }

  // Ids that every real vocabulary has, clear of the control and byte tokens at its start.
  const TargetInfo info_{.first_token = 1000, .token_count = 8192};
  std::string root_;
  std::string model_;
  std::string format_;
  bool extensions_ = false;  // vLLM's, for exact lengths and a token count in every chunk.
  StreamClient client_;
};

}  // namespace

std::unique_ptr<Target> make_url_target(const ServerOptions& options, const std::string& model,
                                        const std::string& prompt_format) {
  return std::make_unique<UrlTarget>(options, model, prompt_format);
}

}  // namespace millrace
