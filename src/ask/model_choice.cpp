#include "ask/model_choice.h"

#include <algorithm>
#include <future>
#include <map>
#include <utility>

#include "ask/answerer_pool.h"
#include "ask/server_answerer.h"
#include "base/log.h"
#include "base/thread_pool.h"
#include "settings/engine_flags.h"

namespace millrace {
namespace {

using Opening = std::shared_future<std::shared_ptr<Answerer>>;

// The settings of each of the engines that share a device.
EngineOptions share_of(EngineOptions options, int sharers) {
  constexpr double kUsualShare = 0.9;
  if (sharers == 1) return options;
  if (options.device == "cpu" && options.threads == 0) options.threads = std::max(1, default_thread_count() / sharers);
  if (options.memory_limit > 0) {
    options.memory_limit /= sharers;
  } else if (options.device != "cpu") {
    options.gpu_memory_utilization =
        (options.gpu_memory_utilization > 0 ? options.gpu_memory_utilization : kUsualShare) / sharers;
  }
  return options;
}

}  // namespace

std::unique_ptr<Answerer> open_answerer(const ModelChoice& model, const AnswerSettings& settings) {
  if (model.server) return make_server_answerer(*model.server, model.engine.seed, settings.calls.max_tokens);
  const std::vector<std::string> devices = list_devices(model.engine);
  EngineOptions options = model.engine;
  options.device = devices.front();
  if (devices.size() == 1) return make_engine_answerer(std::make_shared<Engine>(options), settings);

  // Cards load side by side, and the engines of one card one after another.
  std::vector<Opening> openings;
  std::map<std::string, Opening> latest;
  for (const std::string& device : devices) {
    options.device = device;
    const auto open = [own = share_of(options, static_cast<int>(std::ranges::count(devices, device))), &settings,
                       before = latest[device]]() -> std::shared_ptr<Answerer> {
      if (before.valid()) before.wait();
      return make_engine_answerer(std::make_shared<Engine>(own), settings);
    };
    openings.push_back(latest[device] = std::async(std::launch::async, open).share());
  }
  std::vector<PoolMember> members;
  std::vector<std::pair<std::string, Error>> failures;
  for (size_t i = 0; i < devices.size(); ++i) {
    try {
      members.push_back({devices[i], openings[i].get()});
    } catch (const Error& error) {
      failures.emplace_back(devices[i], error);
    }
  }
  if (members.empty()) throw Error(failures.front().second);
  for (const auto& [device, error] : failures)
    log_warning("{} cannot start, and the other devices take its rows: {}", device, error.what());
  return make_answerer_pool(std::move(members));
}

}  // namespace millrace
