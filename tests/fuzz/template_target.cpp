// Chat templates, which come with a model and are not trusted, and the messages that they are given.
#include "base/json.h"
#include "base/utf8.h"
#include "fuzz/target.h"
#include "text/chat_template.h"

namespace millrace::fuzz {
namespace {

constexpr std::string_view kTemplateMessages = R"([{"role": "system", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": " Grüße,\n  it's \"so\" "}]},
    {"role": "assistant", "content": null, "tool_calls": [{"id": "c", "type": "function",
        "function": {"name": "f", "arguments": "{\"a\": [1, 2.5]}"}}]},
    {"role": "tool", "tool_call_id": "c", "content": "7"}])";

void run_template(std::string_view input) {
  static const Json kMessages = parse_json(kTemplateMessages, "the messages");
  static const Json kVariables = parse_json(R"({"s": " aB ß\n😀,c", "n": 3,
      "data": {"b": [1, 2.5, null, true], "a": {"é": "\u0001\\", "e": []}}})",
                                            "the variables");
  const Parts parts(input);
  const std::string_view source = parts["template"];
  if (!is_valid_utf8(source)) fail("such a template is refused before it is parsed");

  MarkedText text;
  if (const auto messages = parts.find("messages")) {
    const ChatOptions options{
        .template_kwargs = &kVariables, .continue_final_message = input.size() % 2 == 0, .now = 0};
    text = ChatTemplate(source, {}).render(read_conversation(parse_json(*messages, "the messages")), options);
  } else {
    jinja::Dict variables = read_template_variables(kVariables, true);
    variables.emplace_back(jinja::Value::of_text("messages"), to_template_value(read_conversation(kMessages)));
    text = jinja::Template(source).render(variables, 0, 50'000);  // So few that work which is not counted shows.
  }
  require(text.size() <= jinja::kMaxTextBytes, "the output is within its limit");
  size_t done = 0;
  for (const auto [begin, end] : text.user_ranges()) {
    require(begin >= done && begin < end && end <= text.size(), "the user's ranges lie in order within the output");
    done = end + 1;
  }
}

std::vector<std::string> template_seeds() {
  constexpr std::string_view kChat = R"({%- for m in messages if m.content is defined %}
  {% if m.role == 'system' and not loop.first %}{{ raise_exception('No ' ~ loop.index) }}{% endif %}
<{{ m['role'] }}>{{ (m.content or '') | trim }}{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}
{%- endfor %}{% if add_generation_prompt %}<assistant>{% endif %})";
  std::vector<std::string> seeds = {part("template", kChat) + part("messages", kTemplateMessages)};
  for (const std::string_view source : std::initializer_list<std::string_view>{
           kChat,
           "{{ 1 + 2 * n - 4 / 8, -7 // 2, 7 % -3, 2 ** 10, 1e3 < n <= 4 != 5, [1, 2] < [1, 3], not x or 'a' in s }}",
           "{{ s[1], s[3:6], s[::-1], data.b[-9:2], data.b.0, 'a' ~ none, s * 2, 2 * [s] + [()], {1: 2, 'k': [3]} }}",
           "{{ data | tojson(true, indent=2, sort_keys=true, separators=(',', ':')), data | string, data | dictsort }}",
           "{{ s | upper | title | capitalize | reverse | list | unique | sort(true) | join('-') | indent(2, true) }}",
           "{{ s.strip(' a').split(None, 1), s.rsplit(',', 2), s.splitlines(), s.replace(' ', '_', 2), s.rfind('c') }}",
           "{{ '{} {n} {{}}'.format(1, n=s), '-'.join(['\\u00e9\\x41\\101']), s.endswith(('x', 'c')), s.lower() }}",
           // NOLINTNEXTLINE(bugprone-suspicious-missing-comma): long templates go on in the next line.
           "{{ messages | selectattr('role', 'in', ['user']) | map(attribute='content', default=0) | map('trim') | "
           "first }}",
           "{{ range(5, 0, -2) | reject('odd') | sum(start=1), [3, 1] | max, '3.9' | int(7), -3 | abs | float, x | "
           "d(1) }}",
           "{{ data.get('q', 1), data.items() | last, dict(data, c=1).keys() | length, n is divisibleby 3, s is sameas "
           "s }}",
           "{% set ns = namespace(v=[0], t='a') %}{% for i in range(4) %}{% set ns.v = [ns.v, ns.v] %}"
           "{% set ns.t = ns.t + ns.t %}{% endfor %}{{ ns.v == ns.v[:], ns.t.find('b'), ns.v }}",
           "{% for k, (a, b) in [[1, 'xy'], [2, (3, 4)]] %}{{ loop.cycle(a, b), loop.previtem, loop.revindex }}"
           "{% if k == 1 %}{% continue %}{% elif k %}{% break %}{% else %}c{% endif %}{% else %}d{% endfor %}",
           "{% macro m(a, b=a + 1) %}{{ b }}{% if a %}{{ m(a - 1) }}{% endif %}{% endmacro %}{{ m(3, b=5) }}",
           "{% set t | trim %} a {% endset %}{% filter upper %}{{ t }}{% endfilter %}{% with w = 1 %}{{ w if w else 2 "
           "}}"
           "{% endwith %}{% generation %}{{ strftime_now('%d %b %Y') }}{% endgeneration %}",
           " a \r\n {{- 1 -}} \n b {#- c -#}\n  {%+ if 1 +%}\nf{% endif -%}  \n{% raw %}{{ a }}{%- endraw %}",
       }) {
    seeds.push_back(part("template", source));
  }
  return seeds;
}

const Registration kTemplate({"template", run_template, template_seeds, {"text/jinja", "text/messages.cpp"}, 1500});

}  // namespace
}  // namespace millrace::fuzz
