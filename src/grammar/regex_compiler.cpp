// Regular expressions to a DFA. They become a graph in which a node stands for the texts that may follow it, and a
// DFA state is a formula over those nodes. Having "and" and "not" besides "or" gives look-ahead and intersection.
#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "base/error.h"
#include "grammar/regex.h"

namespace millrace::grammar {
namespace {

constexpr size_t kMaxPatternStates = 20'000;
constexpr int kMaxFormulaDepth = 200;
constexpr size_t kEffortOfLookup = 10;

class RegexCompiler {
 public:
  explicit RegexCompiler(Effort& effort) : effort_(effort) {}

  Dfa compile(const std::vector<Regex>& regexes) {
    const Regex any_character{.kind = Regex::character, .set = {{0, kCodeLimit}}};
    const Regex any_text{.kind = Regex::repeat, .parts = {any_character}, .most = kUnbounded};
    Ids searches;
    for (const Regex& regex : regexes) searches.push_back(build(any_text, build(regex, everything_node_)));
    const Id start = add_node({Kind::all, searches});

    Dfa dfa;
    const std::vector<char32_t> samples = divide_alphabet(dfa);
    Ids states = {expand(start, kTextStart, 0)};
    std::map<Id, uint32_t> numbers = {{states[0], 0}};
    for (size_t state = 0; state < states.size(); ++state) {
      dfa.accepts.push_back(accepts_empty(states[state]));
      for (const char32_t code : samples) {
        const Id target = code == kSurrogates ? nothing_ : derive(states[state], code, 0);
        const auto [entry, is_new] = numbers.try_emplace(target, states.size());
        if (is_new) states.push_back(target);
        dfa.targets.push_back(entry->second);
      }
      if (states.size() > kMaxPatternStates) fail("the expression needs more than {} states", kMaxPatternStates);
    }
    return dfa;
  }

 private:
  using Id = uint32_t;
  using Ids = std::vector<Id>;
  enum class Kind { any, all, none_of, character, at_start, at_end, behind };
  static constexpr char32_t kSurrogates = 0xD800;
  static constexpr char32_t kTextStart = kCodeLimit;  // In place of the character before.

  // A node of the graph, whose parts are nodes; or a formula, whose parts are formulas unless it is a character.
  struct Item {
    Kind kind = Kind::any;
    Ids parts;
    const CodeSet* set = nullptr;

    bool operator<(const Item& other) const {
      return std::tie(kind, parts, set) < std::tie(other.kind, other.parts, other.set);
    }
  };

  Id add_node(Item node) {
    effort_.spend(10 * kEffortOfLookup);
    nodes_.push_back(std::move(node));
    return static_cast<Id>(nodes_.size() - 1);
  }

  // The node for `regex` followed by `next`.
  Id build(const Regex& regex, Id next) {
    effort_.spend(1);
    Ids parts;
    switch (regex.kind) {
      case Regex::sequence:
        for (auto part = regex.parts.rbegin(); part != regex.parts.rend(); ++part) next = build(*part, next);
        return next;
      case Regex::choice:
        for (const Regex& part : regex.parts) parts.push_back(build(part, next));
        return add_node({Kind::any, parts});
      case Regex::character:
        return add_node({Kind::character, {next}, &*sets_.insert(regex.set).first});
      case Regex::repeat:
        return build_repeat(regex, next);
      case Regex::text_start:
        return add_node({Kind::at_start, {next}});
      case Regex::behind:
        looks_behind_ = true;
        return add_node({Kind::behind, {next}, &*sets_.insert(regex.set).first});
      case Regex::text_end:
        return add_node({Kind::all, {add_node({Kind::at_end}), next}});
      default:
        parts = {build(regex.parts[0], everything_node_), next};
        if (regex.kind == Regex::not_ahead) parts[0] = add_node({Kind::none_of, {parts[0]}});
        return add_node({Kind::all, parts});
    }
  }

  Id build_repeat(const Regex& regex, Id next) {
    Id node = next;
    if (regex.most == kUnbounded) {
      node = add_node({Kind::any, {next}});
      const Id body = build(regex.parts[0], node);
      nodes_[node].parts.push_back(body);
    } else {
      for (uint32_t i = regex.least; i < regex.most; ++i)
        node = add_node({Kind::any, {build(regex.parts[0], node), next}});
    }
    for (uint32_t i = 0; i < regex.least; ++i) node = build(regex.parts[0], node);
    return node;
  }

  // Fills in the DFA's intervals, and returns one character for each column.
  std::vector<char32_t> divide_alphabet(Dfa& dfa) {
    std::set<char32_t> starts = {0, kSurrogates, 0xE000};
    for (const CodeSet& set : sets_) {
      for (const auto& [begin, end] : set) starts.insert({begin, end});
    }
    std::erase_if(starts, [](char32_t code) { return code == kCodeLimit || (code > kSurrogates && code < 0xE000); });
    effort_.spend(starts.size() * sets_.size());
    dfa.interval_starts.assign(starts.begin(), starts.end());
    dfa.interval_columns.clear();
    std::vector<char32_t> samples;
    std::map<std::vector<bool>, uint32_t> columns;
    for (const char32_t code : starts) {
      std::vector<bool> signature = {code == kSurrogates};
      for (const CodeSet& set : sets_) signature.push_back(holds(set, code));
      const auto [entry, is_new] = columns.try_emplace(signature, samples.size());
      if (is_new) samples.push_back(code);
      dfa.interval_columns.push_back(entry->second);
    }
    dfa.columns = samples.size();
    return samples;
  }

  Id intern(Item formula) {
    effort_.spend(kEffortOfLookup + formula.parts.size());
    const auto [entry, is_new] = formula_ids_.try_emplace(std::move(formula), formulas_.size());
    if (is_new) formulas_.push_back(&entry->first);
    return entry->second;
  }

  // Simplifies, so that equal sets of texts tend to get one formula.
  Id combine(Kind kind, const Ids& parts) {
    if (kind == Kind::none_of) {
      return parts[0] == nothing_ ? everything_ : parts[0] == everything_ ? nothing_ : intern({kind, parts});
    }
    const Id decisive = kind == Kind::any ? everything_ : nothing_;
    Ids flat;
    for (const Id part : parts) {
      if (part == decisive) return decisive;
      const Item& formula = *formulas_[part];
      if (formula.kind == kind) {
        flat.insert(flat.end(), formula.parts.begin(), formula.parts.end());
      } else {
        flat.push_back(part);
      }
    }
    effort_.spend(flat.size() + 1);
    std::ranges::sort(flat);
    flat.erase(std::unique(flat.begin(), flat.end()), flat.end());
    if (flat.empty()) return kind == Kind::any ? nothing_ : everything_;
    return flat.size() == 1 ? flat[0] : intern({kind, flat});
  }

  static void check_depth(int depth) {
    if (depth > kMaxFormulaDepth)
      fail("the expression repeats an anchor or a look-ahead in a way that is not supported");
  }

  // The formula for a node that follows the character `before`.
  Id expand(Id first, char32_t before, int depth) {
    check_depth(depth);
    if (const auto known = expanded_.find({first, before}); known != expanded_.end()) return known->second;
    Ids choices;
    std::set<Id> seen;
    for (Ids open = {first}; !open.empty();) {
      const Id id = open.back();
      open.pop_back();
      if (!seen.insert(id).second) continue;
      effort_.spend(kEffortOfLookup);
      const Item& node = nodes_[id];
      if (node.kind == Kind::any || (node.kind == Kind::at_start && before == kTextStart) ||
          (node.kind == Kind::behind && holds(*node.set, before))) {
        open.insert(open.end(), node.parts.begin(), node.parts.end());
      } else if (node.kind == Kind::character || node.kind == Kind::at_end) {
        choices.push_back(intern(node));
      } else if (node.kind != Kind::at_start && node.kind != Kind::behind) {
        Ids parts = node.parts;
        for (Id& part : parts) part = expand(part, before, depth + 1);
        choices.push_back(combine(node.kind, parts));
      }
    }
    return expanded_[{first, before}] = combine(Kind::any, choices);
  }

  // What may follow once `code` has been read.
  Id derive(Id id, char32_t code, int depth) {
    check_depth(depth);
    effort_.spend(1);
    const Item& formula = *formulas_[id];
    if (formula.kind == Kind::at_end) return nothing_;
    if (formula.kind == Kind::character)
      return holds(*formula.set, code) ? expand(formula.parts[0], looks_behind_ ? code : 0, 0) : nothing_;
    Ids parts = formula.parts;
    for (Id& part : parts) part = derive(part, code, depth + 1);
    return combine(formula.kind, parts);
  }

  bool accepts_empty(Id id) {
    effort_.spend(1);
    const Item& formula = *formulas_[id];
    if (formula.kind == Kind::character || formula.kind == Kind::at_end) return formula.kind == Kind::at_end;
    const size_t count = std::ranges::count_if(formula.parts, [&](Id part) { return accepts_empty(part); });
    return formula.kind == Kind::any ? count > 0 : count == (formula.kind == Kind::all ? formula.parts.size() : 0);
  }

  Effort& effort_;
  std::set<CodeSet> sets_;
  std::vector<Item> nodes_;
  std::map<Item, Id> formula_ids_;
  std::vector<const Item*> formulas_;
  std::map<std::pair<Id, char32_t>, Id> expanded_;
  bool looks_behind_ = false;
  Id everything_node_ = add_node({Kind::all});
  Id nothing_ = intern({Kind::any});
  Id everything_ = intern({Kind::all});
};

}  // namespace

Dfa compile_regexes(const std::vector<Regex>& regexes, Effort& effort) {
  return RegexCompiler(effort).compile(regexes);
}

}  // namespace millrace::grammar
