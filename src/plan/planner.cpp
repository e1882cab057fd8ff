#include "plan/planner.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/thread_pool.h"
#include "catalogue/fields.h"
#include "model/quantization_plan.h"
#include "plan/answer/run_line.h"
#include "plan/constraints.h"
#include "plan/cost/device_planner.h"
#include "plan/job/model_jobs.h"
#include "plan/recommendation.h"

namespace millrace {
namespace {

void add_once(std::vector<std::string>& list, const std::string& value) {
  if (std::ranges::count(list, value) == 0) list.push_back(value);
}

std::vector<Candidate> choose_models(const PlanQuestion& question, const Catalogue& catalogue) {
  std::vector<std::string> names;
  for (const std::string& name : question.models) add_once(names, name);
  if (names.empty()) {
    for (const CatalogueModel& model : catalogue.models) names.push_back(model.name);
  }
  std::vector<Candidate> models;
  models.reserve(names.size());
  for (const std::string& name : names)
    models.push_back(find_candidate(name, question.job.model.engine.revision, catalogue));
  // What only embeds would be the cheapest way to do a job that it cannot do.
  const auto embeds = [&](size_t column) { return question.job.columns[column].question.wanted == Wanted::vector; };
  if (question.models.empty() && (question.open_columns.empty() || !std::ranges::all_of(question.open_columns, embeds)))
    std::erase_if(models, [](const Candidate& model) { return !model.spec.has_head; });
  return models;
}

std::string card_named(const std::string& name, const Catalogue& catalogue) {
  if (const Card* card = find_card(name, catalogue.cards)) return card->name;
  if (ascii_lower_case(name) == "cpu") return "cpu";
  std::vector<std::string> known = {"cpu"};
  for (const Card& card : catalogue.cards) known.push_back(card.name);
  fail_usage("the card {} is not in the catalogue, to which --catalogue can add it. {}", name,
             near_matches(name, known));
}

std::vector<std::string> choose_cards(const PlanQuestion& question, const Catalogue& catalogue,
                                      const Measurements& measurements) {
  const std::string& device = question.job.model.engine.device;
  std::vector<std::string> names;
  for (const std::string& name : question.cards) {
    add_once(names, card_named(name, catalogue));
    if (device != "auto" && (device == "cpu") != (names.back() == "cpu")) {
      fail_usage("--device {} contradicts --gpu {}", device, name);
    }
  }
  if (!names.empty()) return names;
  if (device == "cpu") return {"cpu"};
  for (const Card& card : catalogue.cards) names.push_back(card.name);
  if (device == "auto" && std::ranges::count(measurements.cells, "cpu", &MeasuredCell::card) > 0)
    names.emplace_back("cpu");
  return names;
}

// With a memory limit, the CPU is that of any machine which has so much to spare.
Hardware choose_cpu(const EngineOptions& engine, std::vector<MeasuredCell>& cells) {
  int threads = engine.threads;
  if (threads == 0 && !cells.empty()) threads = std::ranges::max_element(cells, {}, &MeasuredCell::threads)->threads;
  if (threads == 0) threads = default_thread_count();
  const size_t others =
      std::erase_if(cells, [&](const auto& cell) { return cell.threads > 0 && cell.threads != threads; });
  if (others > 0) log_warning("leaving out {} cells that ran with other than --threads {}", others, threads);
  if (engine.memory_limit > 0) return cpu_hardware(threads, engine.memory_limit);
  // The cells may be another machine's, and say more.
  return cpu_hardware(threads, host_memory().available_bytes,
                      cells.empty() ? std::optional(measure_core_rates()) : std::nullopt);
}

class OptionMaker {
 public:
  OptionMaker(const PlanQuestion& question, const Catalogue& catalogue, const Measurements& measurements)
      : question_(question), measurements_(measurements) {
    for (const auto& [name, price] : question.prices)
      prices_[name.empty() ? name : card_named(name, catalogue)] = price;
  }

  void add_options(const Candidate& model, const ModelJob& job, const DevicePlanner& device,
                   std::vector<PlanOption>& options) const {
    for (const std::string& quantization : formats_for(model, device)) {
      for (const bool fp8_cache : caches_for(model, device)) {
        EngineOptions engine = question_.job.model.engine;
        engine.quantization = quantization == "none" ? "" : quantization;
        engine.fp8_cache = fp8_cache;
        options.push_back(make_option(model, job, device, engine));
      }
    }
  }

 private:
  // Those that the engine makes while loading and runs well there, and any that has been measured.
  std::vector<std::string> formats_for(const Candidate& model, const DevicePlanner& device) const {
    std::vector<std::string> formats;
    for (const std::string& format : question_.quantizations) add_once(formats, format);
    if (!formats.empty()) return formats;
    if (model.stored != "none") return {"none"};
    formats = device.hardware().is_gpu ? std::vector<std::string>{"none", "int8", "fp8", "int4"}
                                       : std::vector<std::string>{"none", "q8_0", "q4_0"};
    if (question_.job.model.engine.int8_activations) std::erase(formats, "none");
    for (const MeasuredCell& cell : device.cells()) {
      const std::string& format = cell.engine.quantization;
      if (!format.empty() && cell.model.stored == "none" && have_same_shape(cell.model.spec, model.spec)) {
        add_once(formats, format);
      }
    }
    return formats;
  }

  // Large biases on the keys leave FP8 too few bits for what differs between tokens.
  std::vector<bool> caches_for(const Candidate& model, const DevicePlanner& device) const {
    const std::vector<std::string>& given = question_.cache_dtypes;
    const auto plain = std::ranges::count(given, "auto");
    std::vector<bool> caches;
    if (given.empty() || plain > 0) caches.push_back(false);
    if (given.empty() ? device.hardware().is_gpu && !model.spec.traits.qkv_bias : plain < std::ssize(given))
      caches.push_back(true);
    return caches;
  }

  PlanOption make_option(const Candidate& model, const ModelJob& job, const DevicePlanner& device,
                         const EngineOptions& engine) const {
    const FormatLabel format = {engine.quantization.empty() ? model.stored : engine.quantization,
                                engine.int8_activations && engine.quantization != "int8"};
    PlanOption option{.model = model.name,
                      .run_name = model.run_name,
                      .card = device.hardware().card.name,
                      .quantization = format.text(),
                      .fp8_cache = engine.fp8_cache,
                      .job = job};
    if (model.entry != nullptr && !model.entry->license.name.empty()) option.license = model.entry->license;
    for (JobStage& stage : option.job.stages) {
      if (!stage.is_proxy && !question_.job_sets_format) stage.engine.quantization = engine.quantization;
      if (!stage.is_proxy && !question_.job_sets_cache) stage.engine.fp8_cache = engine.fp8_cache;
    }
    device.estimate(question_.constraints, option);
    option.is_lossy = option.quantization != model.stored || option.fp8_cache;
    option.scores = choose_scores(model, option.quantization, option.fp8_cache, measurements_.scores);
    set_price(device.hardware(), option);
    add_obstacles(question_.constraints, option);
    if (option.fits) option.command = run_line(question_, engine, device.hardware(), option);
    return option;
  }

  void set_price(const Hardware& hardware, PlanOption& option) const {
    auto given = prices_.find(option.card);
    if (given == prices_.end()) given = prices_.find("");
    if (given != prices_.end()) {
      option.price_per_hour = given->second;
      option.price_tier = "given";
    } else if (hardware.is_gpu) {
      option.price_per_hour = hardware.card.price_per_hour;
      option.price_tier = hardware.card.price_tier;
      option.price_date = hardware.card.price_date;
    }
  }

  const PlanQuestion& question_;
  const Measurements& measurements_;
  std::map<std::string, double> prices_;
};

}  // namespace

PlanAnswer answer_question(const PlanQuestion& question, const Catalogue& catalogue) {
  const std::vector<Candidate> models = choose_models(question, catalogue);
  const Measurements measurements = read_measurements(question, models, catalogue);
  check_tasks(question.constraints, catalogue, measurements.scores);
  const std::vector<std::string> cards = choose_cards(question, catalogue, measurements);
  const OptionMaker maker(question, catalogue, measurements);

  PlanAnswer answer;
  const std::vector<ModelJob> jobs = model_jobs(question, models, catalogue, answer.assumptions);
  if (question.job.model.engine.deterministic) {
    answer.assumptions.emplace_back("What --deterministic costs a GPU on long prompts and small batches is left out.");
  }
  TallyCache tallies;
  for (const std::string& card : cards) {
    std::vector<MeasuredCell> cells;
    for (const MeasuredCell& cell : measurements.cells) {
      if (cell.card == card) cells.push_back(cell);
    }
    const Card* gpu = find_card(card, catalogue.cards);
    Hardware hardware = gpu != nullptr ? gpu_hardware(*gpu) : choose_cpu(question.job.model.engine, cells);
    const DevicePlanner device(std::move(hardware), std::move(cells), tallies);
    for (size_t i = 0; i < models.size(); ++i) maker.add_options(models[i], jobs[i], device, answer.options);
    answer.devices.push_back(device.hardware());
  }
  rank_options(answer.options);
  weigh_evidence(question.constraints, answer);
  return answer;
}

}  // namespace millrace
