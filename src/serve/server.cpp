#include "serve/server.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <ctime>
#include <memory>
#include <utility>

#include "base/log.h"
#include "base/machine.h"
#include "engine/engine.h"
#include "job/identity.h"
#include "serve/batches.h"
#include "serve/files.h"
#include "serve/live.h"
#include "serve/model_info.h"
#include "serve/router.h"

namespace millrace {
namespace {

std::filesystem::path default_state_dir(int port) {
  const char* state = std::getenv("XDG_STATE_HOME");
  const char* home = std::getenv("HOME");
  const bool has_state = state != nullptr && *state != '\0';
  if (!has_state && (home == nullptr || *home == '\0')) fail("HOME is not set");
  return (has_state ? state : std::filesystem::path(home) / ".local/state") / "millrace" /
         ("port-" + std::to_string(port));
}

// The folder of files and batches, which one server at a time may use.
struct StateFolder {
  StateFolder(const std::filesystem::path& folder, uint64_t quota)
      : path(std::filesystem::absolute(folder)), lock(claim(folder)), files(folder / "files", quota) {}

  static File claim(const std::filesystem::path& folder) {
    if (!std::filesystem::exists(folder)) make_private_folder(folder);  // One that exists may have other uses.
    File lock(folder / "lock", O_RDWR | O_CREAT);
    if (flock(lock.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      fail("another server is using {}. Give each its own --state-dir", folder.string());
    }
    return lock;
  }

  std::filesystem::path path;
  File lock;
  FileStore files;
};

class UploadReceiver : public Receiver {
 public:
  UploadReceiver(std::shared_ptr<Upload> upload, uint64_t limit, WorkQueue& workers)
      : upload_(std::move(upload)), limit_(limit), workers_(workers) {}

  uint64_t body_limit() const override { return limit_; }
  void append_body(std::string_view bytes) override { upload_->feed(bytes); }
  void finish(const std::shared_ptr<Reply>& reply) override {
    workers_.post(reply, [reply, upload = upload_] { reply->send(200, dump_json(upload->finish())); });
  }

 private:
  std::shared_ptr<Upload> upload_;
  uint64_t limit_;
  WorkQueue& workers_;
};

class Server {
 public:
  explicit Server(const ServeOptions& options)
      : options_(options),
        transport_(options.transport),
        router_({options.api_keys, options.allowed_hosts, transport_.is_loopback()}, options.max_body_bytes) {
    if (is_open_to_all()) {
      log_warning("{} is open to other machines without --api-key: anyone who reaches it can use the model{}.",
                  transport_.url(),
                  options.allows_keyless_files ? " and read every file and batch" : ". Files and batches are off");
    }
    if (offers_files()) open_state_folder();
    engine_.emplace(options.engine);
    umask(S_IRWXG | S_IRWXO);  // All that it writes from here on is clients' text. The hub's cache may be shared.
    // Hashed now: by the first batch, the files may no longer be those that were loaded.
    JobSpec common{.model = {options.engine},
                   .batch = {.calls = {.pooling = options.pooling, .tool_format = options.tool_format}}};
    if (state_) common.model_identity = dump_json(engine_identity(options.engine, digest_model(options.engine)));
    const ParserOptions parsing{
        .allow_stream = true, .check_model_name = true, .pooling = options.pooling, .tool_format = options.tool_format};
    live_.emplace(*engine_, parsing, options.max_queue, text_workers_.emplace(std::clamp(usable_cores() / 2, 2, 8)));
    if (state_) batches_.emplace(state_->path / "batches", state_->files, *engine_, std::move(common));
    add_model_routes();
    add_batch_routes();
  }

  // Workers call the engine and the engine's sinks post to the workers, so neither can simply go first.
  ~Server() {
    text_workers_->stop();
    disk_workers_.stop();
    batches_.reset();
    engine_.reset();
  }

  void run() {
    const auto on_listening = [this] {
      log_info("Serving {} at {}/v1", served_model_name(options_.engine), transport_.url());
    };
    transport_.run({.open = [this](const RequestHead& head) { return router_.open(head); },
                    .on_listening = on_listening,
                    .must_stop = [this] { return engine_->failure().has_value(); },
                    .on_drain =
                        [this] {
                          log_info("Stopping once the requests in flight have ended. A second signal stops at once.");
                          if (batches_) batches_->stop();
                        }});
    if (engine_->failure()) fail("the engine has failed. Start the server again: batches resume where they were");
  }

 private:
  bool is_open_to_all() const { return !transport_.is_loopback() && options_.api_keys.empty(); }
  bool offers_files() const { return !is_open_to_all() || options_.allows_keyless_files; }

  // A server that was given no folder should still start where its home is read-only.
  void open_state_folder() {
    try {
      state_.emplace(options_.state_dir.empty() ? default_state_dir(transport_.port()) : options_.state_dir,
                     options_.max_storage_bytes);
    } catch (const std::exception& error) {
      if (!options_.state_dir.empty()) throw;
      log_warning("/v1/files and /v1/batches are off until --state-dir names a folder: {}", error.what());
    }
  }

  void add_json(std::string pattern, WorkQueue* workers, std::function<Json(const Arrived&)> make) {
    router_.add(std::move(pattern), workers,
                [make = std::move(make)](const Arrived& request) { request.answer(make(request)); });
  }

  void add_model_routes() {
    router_.add_public("GET /health", [this](const Arrived& request) {
      if (engine_->failure()) throw StatusError(503, "the engine has failed", "engine_failed");
      request.answer({{"status", "ok"}});
    });
    router_.add("GET /metrics", nullptr, [this](const Arrived& request) {
      request.reply->send(200, live_->metrics_page(), "text/plain; version=0.0.4; charset=utf-8");
    });
    WorkQueue* workers = &*text_workers_;
    for (const std::string path : {"/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/embeddings",
                                   "/classify", "/v1/classify", "/score", "/v1/score", "/rerank", "/v1/rerank"}) {
      router_.add("POST " + path, workers, [this, endpoint = *find_endpoint(path)](const Arrived& request) {
        live_->start(endpoint, request.json(), request.reply, request.time);
      });
    }
    add_json("GET /v1/models", nullptr, [this](const Arrived&) { return list_models(*engine_, started_); });
    add_json("GET /v1/models/*", nullptr,
             [this](const Arrived& r) { return describe_model(*engine_, started_, r.id); });
    add_json("POST /tokenize", workers, [this](const Arrived& r) { return tokenize_body(*engine_, r.json()); });
    add_json("POST /detokenize", workers, [this](const Arrived& r) { return detokenize_body(*engine_, r.json()); });
  }

  void require_state() const {
    if (!offers_files()) {
      throw StatusError(403, "files and batches are off: start the server with --api-key or --allow-keyless-files",
                        "keyless_files");
    }
    if (!state_) throw StatusError(503, "files and batches are off: start the server with --state-dir", "no_state_dir");
  }

  FileStore& files() {
    require_state();
    return state_->files;
  }

  BatchService& batches() {
    require_state();
    return *batches_;
  }

  void add_batch_routes() {
    WorkQueue* workers = &disk_workers_;
    router_.add_streamed("POST /v1/files", [this](const RequestHead& head) {
      auto upload = std::make_shared<Upload>(files(), head.content_type);
      return std::make_unique<UploadReceiver>(std::move(upload), options_.max_upload_bytes, disk_workers_);
    });
    router_.add("GET /v1/files/*/content", workers,
                [this](const Arrived& r) { r.reply->send_file(files().content_of(r.id)); });
    add_json("GET /v1/files", workers, [this](const Arrived& r) { return files().list(r.head.query); });
    add_json("GET /v1/files/*", workers, [this](const Arrived& r) { return files().get(r.id); });
    add_json("DELETE /v1/files/*", workers, [this](const Arrived& r) { return files().remove(r.id); });
    add_json("POST /v1/batches", workers, [this](const Arrived& r) { return batches().create(r.json()); });
    add_json("GET /v1/batches", workers, [this](const Arrived& r) { return batches().list(r.head.query); });
    add_json("GET /v1/batches/*", workers, [this](const Arrived& r) { return batches().get(r.id); });
    add_json("POST /v1/batches/*/cancel", workers, [this](const Arrived& r) { return batches().cancel(r.id); });
  }

  const ServeOptions& options_;
  const int64_t started_ = std::time(nullptr);
  Transport transport_;
  Router router_;
  std::optional<StateFolder> state_;
  std::optional<LiveService> live_;
  // Work that never ran holds shares of the budgets above.
  std::optional<WorkQueue> text_workers_;
  WorkQueue disk_workers_{2};
  std::optional<Engine> engine_;
  std::optional<BatchService> batches_;
};

}  // namespace

void serve(const ServeOptions& options) { Server(options).run(); }

}  // namespace millrace
