#include "text/jinja/template.h"

#include <algorithm>
#include <array>
#include <ctime>
#include <forward_list>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "text/jinja/print.h"
#include "text/jinja/syntax.h"

namespace millrace::jinja {
namespace {

constexpr int kMaxStackHeight = 4 * kMaxDepth;  // The heights of the macros that are running, added up.

Value make_range(const Arguments& arguments) {
  const size_t count = arguments.positional.size();
  int64_t value = count > 1 ? arguments.get(0).as_integer() : 0;
  const int64_t stop = arguments.get(count > 1 ? 1 : 0).as_integer();
  const int64_t step = count > 2 ? arguments.get(2).as_integer() : 1;
  if (step == 0) fail("a range's step is zero");
  List values;
  while (step > 0 ? value < stop : value > stop) {
    values.emplace_back(value);
    check_list_size(values.size());
    if (__builtin_add_overflow(value, step, &value)) break;
  }
  return Value(std::move(values));
}

Dict make_dict(const Arguments& arguments) {
  Dict members;
  if (const Value& given = arguments.get(0); given.is_defined()) {
    if (given.dict() == nullptr) given.refuse("expected a mapping but got");
    spend_steps(given.length());
    members = *given.dict();
  }
  for (const auto& [name, value] : arguments.keywords) set_member(members, Value::of_text(std::string(name)), value);
  return members;
}

Value format_time(const MarkedText& format, std::time_t now) {
  std::tm parts{};
  std::array<char, 512> text{};
  if (gmtime_r(&now, &parts) == nullptr) fail("the time {} is out of range", now);
  const size_t size = std::strftime(text.data(), text.size(), format.text().c_str(), &parts);
  return Value::of_text(std::string(text.data(), size), !format.user_ranges().empty());
}

bool names_variable(const Node& node, std::string_view name) {
  return (node.kind == Syntax::variable && node.name == name) ||
         std::ranges::any_of(node.children, [&](const Node& child) { return names_variable(child, name); });
}

class Interpreter {
 public:
  Interpreter(const Dict& globals, int64_t now) : globals_(globals), now_(now) {
    variables_.reserve(16);
    scopes_.reserve(8);
    scopes_.push_back({});
  }

  MarkedText render(const Node& root) {
    MarkedText out;
    try {
      run(root, out);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::invalid_request) throw;
      fail_request("messages", "the chat template fails in line {}: {}", line_, error.what());
    }
    return out;
  }

 private:
  enum class Flow { onward, next_item, leave_loop };

  // Holds the variables from `first` up to the next scope's first.
  struct Scope {
    size_t first = 0;
    size_t parent = 0;
  };

  void open_scope(size_t parent) { scopes_.push_back({variables_.size(), parent}); }
  void open_scope() { open_scope(scopes_.size() - 1); }

  void close_scope() {
    variables_.resize(scopes_.back().first);
    scopes_.pop_back();
  }

  Value* find_in_scope(size_t scope, std::string_view name) {
    const size_t end = scope + 1 < scopes_.size() ? scopes_[scope + 1].first : variables_.size();
    for (size_t i = scopes_[scope].first; i < end; ++i) {
      if (is_same_text(variables_[i].first, name)) return &variables_[i].second;
    }
    return nullptr;
  }

  Value look_up(const std::string& name) {
    for (size_t scope = scopes_.size() - 1;; scope = scopes_[scope].parent) {
      spend_on_items(1);
      if (const Value* value = find_in_scope(scope, name)) return *value;
      if (scope == 0) break;
    }
    if (const Value* value = find_member(globals_, name)) return *value;
    const bool is_function = name == "strftime_now" || name == "raise_exception";  // Templates ask if these exist.
    return is_function ? Value(Macro{}) : Value(Undefined{&name});
  }

  void define(std::string_view name, Value value) {
    if (Value* known = find_in_scope(scopes_.size() - 1, name)) {
      *known = std::move(value);
    } else {
      variables_.emplace_back(name, std::move(value));
    }
  }

  void assign(const Node& target, Value value) {
    if (target.kind == Syntax::variable) return define(target.name, std::move(value));
    if (target.kind == Syntax::attribute) {
      const Value object = evaluate(target.children[0]);
      if (object.get<Namespace>() == nullptr) object.refuse("only a namespace's attributes can be set, not those of");
      return set_member(*object.get<Namespace>()->members, Value::of_text(target.name), std::move(value));
    }
    const auto items = value.items();
    if (items->size() != target.children.size()) {
      fail("expected {} values to unpack but got {}", target.children.size(), items->size());
    }
    for (size_t i = 0; i < items->size(); ++i) assign(target.children[i], (*items)[i]);
  }

  Flow run(const Node& node, MarkedText& out) {
    spend_steps(1);
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Syntax::block:
        for (const Node& statement : parts) {
          if (const Flow flow = run(statement, out); flow != Flow::onward) return flow;
        }
        break;
      case Syntax::output:
        write(parts[0], out);
        break;
      case Syntax::branch:
        return run(parts[evaluate(parts[0]).is_true() ? 1 : 2], out);
      case Syntax::loop:
        return run_loop(node, out);
      case Syntax::assignment:
        assign(parts[0], evaluate(parts[1]));
        break;
      case Syntax::scope:
        open_scope();
        return run_and_close(parts[0], out);
      case Syntax::macro:
        define(node.name, Value(Macro{&node, scopes_.size() - 1}));
        break;
      case Syntax::leave_loop:
        return Flow::leave_loop;
      default:
        return Flow::next_item;
    }
    return Flow::onward;
  }

  void write(const Node& expression, MarkedText& out) {
    const size_t before = footprint(out);
    expression.kind == Syntax::literal ? print(expression.value, out) : print(evaluate(expression), out);
    spend_on_bytes(footprint(out) - before);
  }

  Flow run_and_close(const Node& block, MarkedText& out) {
    const Flow flow = run(block, out);
    close_scope();
    return flow;
  }

  Value capture_and_close(const Node& block) {
    MarkedText text;
    run_and_close(block, text);
    return Value(std::move(text));
  }

  Flow run_loop(const Node& node, MarkedText& out) {
    const Node& target = node.children[0];
    const Node& condition = node.children[2];
    std::shared_ptr<const List> items = evaluate(node.children[1]).items();
    if (condition.kind != Syntax::literal || !condition.value.is_true()) {
      List kept;
      open_scope();
      for (const Value& item : *items) {
        assign(target, item);
        if (evaluate(condition).is_true()) kept.push_back(item);
      }
      close_scope();
      items = std::make_shared<const List>(std::move(kept));
    }
    for (size_t index = 0; index < items->size(); ++index) {
      open_scope();
      assign(target, (*items)[index]);
      define("loop", Value(Loop{items, index}));
      if (run_and_close(node.children[3], out) == Flow::leave_loop) break;
    }
    if (!items->empty()) return Flow::onward;
    open_scope();
    return run_and_close(node.children[4], out);
  }

  Value evaluate(const Node& node) {
    spend_steps(1);
    line_ = node.line;
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Syntax::variable:
        return look_up(node.name);
      case Syntax::attribute:
        return attribute_of(evaluate(parts[0]), node.name);
      case Syntax::item:
        return get_item(evaluate(parts[0]), evaluate(parts[1]));
      case Syntax::negation:
        return Value(!evaluate(parts[0]).is_true());
      case Syntax::conjunction:
      case Syntax::disjunction: {
        Value left = evaluate(parts[0]);
        return left.is_true() == (node.kind == Syntax::disjunction) ? std::move(left) : evaluate(parts[1]);
      }
      case Syntax::binary: {
        const bool escapes = is_markup(node);
        const auto operand = [&](const Node& part) {
          return escapes && !is_markup(part) ? html_escaped(evaluate(part)) : evaluate(part);
        };
        const Value left = operand(parts[0]);
        return node.operation(left, operand(parts[1]));
      }
      case Syntax::choice:
        return evaluate(parts[evaluate(parts[0]).is_true() ? 1 : 2]);
      case Syntax::capture:
        open_scope();
        return capture_and_close(parts[0]);
      case Syntax::literal:
        return node.value;
      default:
        return evaluate_from_parts(node);
    }
  }

  static Value attribute_of(const Value& object, const std::string& name) {
    Value member = get_attribute(object, name);
    if (member.is_defined() && object.dict() != nullptr && find_mapping_method(name) != nullptr)
      fail("in jinja2, .{0} is a mapping's method and not its member ['{0}'], which is not supported", name);
    return member;
  }

  // In jinja2, a text that is added to one that was marked `safe` is escaped as HTML.
  static bool is_markup(const Node& node) {
    static const Operation kAdd = find_operation("+");
    if (node.kind == Syntax::builtin) return node.name == "safe";
    return node.kind == Syntax::binary && node.operation == kAdd && std::ranges::any_of(node.children, is_markup);
  }

  static Value html_escaped(Value text) {
    for (const auto& [plain, escaped] :
         {std::pair("&", "&amp;"), {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}})
      text = call_method(text, "replace", {{Value::of_text(plain), Value::of_text(escaped)}});
    return text;
  }

  Arguments evaluate_all(std::span<const Node> nodes) {
    Arguments arguments;
    for (const Node& node : nodes) {
      if (node.kind == Syntax::keyword) {
        arguments.keywords.emplace_back(node.name, evaluate(node.children[0]));
      } else {
        arguments.positional.push_back(evaluate(node));
      }
    }
    return arguments;
  }

  // The nodes whose children are all evaluated first.
  Value evaluate_from_parts(const Node& node) {
    if (node.kind == Syntax::builtin || node.kind == Syntax::method) {
      const Value subject = evaluate(node.children[0]);
      const Arguments arguments = evaluate_all(std::span(node.children).subspan(1));
      if (node.kind == Syntax::method) return call_method(subject, node.name, arguments);
      if (node.builtin == nullptr) fail("the filter or test {} is not supported", node.name);
      return node.builtin(subject, arguments);
    }
    Arguments arguments = evaluate_all(node.children);
    List& values = arguments.positional;
    if (node.kind == Syntax::call) return call(node.name, arguments);
    if (node.kind == Syntax::slice) return get_slice(values[0], values[1], values[2], values[3]);
    if (node.kind != Syntax::mapping) return Value(std::move(values), node.kind == Syntax::tuple);
    Dict members;
    for (size_t i = 0; i < values.size(); i += 2) set_member(members, values[i], values[i + 1]);
    return Value(std::move(members));
  }

  static Value call_method(const Value& subject, const std::string& name, const Arguments& arguments) {
    if (const auto* loop = subject.get<Loop>(); loop != nullptr && name == "cycle" && !arguments.positional.empty()) {
      return arguments.get(loop->index % arguments.positional.size());
    }
    const Builtin method = subject.text() != nullptr   ? find_string_method(name)
                           : subject.dict() != nullptr ? find_mapping_method(name)
                                                       : nullptr;
    if (method == nullptr) subject.refuse("the method " + name + " is not supported for");
    return method(subject, arguments);
  }

  Value call(const std::string& name, const Arguments& arguments) {
    const Value function = look_up(name);
    if (const auto* macro = function.get<Macro>(); macro != nullptr && macro->definition != nullptr) {
      return call_macro(*macro, arguments);
    }
    if (name == "namespace") return Value(Namespace{&namespaces_.emplace_front(make_dict(arguments))});
    if (name == "dict") return Value(make_dict(arguments));
    if (name == "range") return make_range(arguments);
    if (name == "strftime_now") return format_time(arguments.get(0, "format").as_text(), now_);
    if (name != "raise_exception") function.refuse("cannot call");
    fail_request("messages", "the model's chat template refuses these messages: {}",
                 to_text(arguments.get(0, "message")).as_text().text());
  }

  Value call_macro(const Macro& macro, const Arguments& arguments) {
    const Node& definition = *macro.definition;
    const auto parameters = std::span(definition.children).subspan(1);
    if (arguments.positional.size() > parameters.size()) fail("the macro {} got too many arguments", definition.name);
    if (macro.scope >= scopes_.size()) fail("the macro {} is called outside of its scope", definition.name);
    stack_height_ += definition.height;
    if (stack_height_ > kMaxStackHeight) fail("macros call each other deeper than the limit");
    open_scope(macro.scope);
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Value& given = arguments.get(i, parameters[i].name);
      const bool is_given = i < arguments.positional.size() || given.is_defined();
      define(parameters[i].name, is_given ? given : evaluate(parameters[i].children[0]));
    }
    Value result = capture_and_close(definition.children[0]);
    stack_height_ -= definition.height;
    return result;
  }

  const Dict& globals_;
  int64_t now_;
  std::vector<std::pair<std::string_view, Value>> variables_;
  std::vector<Scope> scopes_;
  std::forward_list<Dict> namespaces_;
  int stack_height_ = 0;
  int line_ = 1;
};

}  // namespace

Template::Template(std::string_view source) : root_(std::make_shared<const Node>(parse(source))) {}

MarkedText Template::render(const Dict& variables, int64_t now, size_t max_steps) const {
  const StepLimit limit(max_steps);
  return Interpreter(variables, now).render(*root_);
}

bool Template::mentions(std::string_view variable) const { return names_variable(*root_, variable); }

}  // namespace millrace::jinja
