#include "io/records/column_roles.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "io/records/fields.hpp"
#include "io/text/text.hpp"

namespace lockstep {
namespace {

void require_one_kind(const std::map<std::string, std::string>& fields) {
  const auto is_kind = [&](const std::set<std::string>& needed, std::set<std::string> allowed) {
    allowed.insert(needed.begin(), needed.end());
    allowed.insert(needed.contains("chosen") ? "margin" : "score");
    if (!needed.contains("text"))
      allowed.insert({"system", "tools", "documents", "template_args", "label"});
    return std::ranges::all_of(needed, [&](const auto& role) { return fields.contains(role); }) &&
           std::ranges::all_of(fields,
                               [&](const auto& each) { return allowed.contains(each.first); });
  };
  const char* history = fields.contains("history") ? "history" : "masked_history";
  const bool is_pair =
      !fields.contains("label") && (is_kind({"chosen", "rejected", "prompt"}, {"query", history}) ||
                                    is_kind({"chosen", "rejected"}, {"messages"}));
  if (is_pair || is_kind({"prompt"}, {"response", "query", "reasoning", history}) ||
      is_kind({"messages"}, {}) || is_kind({"text"}, {"query"})) {
    return;
  }
  throw InputError(
      "expected the roles prompt and response (and any of query, reasoning, and history or "
      "masked_history) or messages, both with any of system, tools, documents, template_args and "
      "label; or text (and query); for a pair, chosen and rejected (and margin) in place of "
      "response; and for a reward model, score");
}

}  // namespace

ColumnRoles ColumnRoles::parse(std::string_view spelled) {
  require_utf8(spelled);
  ColumnRoles roles;
  if (const auto colon = spelled.rfind(':', spelled.find('=')); colon != std::string_view::npos) {
    roles.files = Path(trimmed(spelled.substr(0, colon))).lexically_normal().relative_path();
    if (roles.files.ends_with('/')) roles.files.pop_back();
    spelled.remove_prefix(colon + 1);
  }
  for (const std::string& pair : split_at_commas(spelled)) {
    const std::size_t sign = pair.find('=');
    if (sign == std::string::npos || sign + 1 == pair.size()) {
      throw InputError(fmt::format("expected ROLE=FIELD, found '{}'", pair));
    }
    const std::string role(trimmed(pair.substr(0, sign)));
    if (!roles.fields.emplace(role, trimmed(pair.substr(sign + 1))).second) {
      throw InputError(fmt::format("the role {} is given twice", role));
    }
  }
  require_one_kind(roles.fields);
  return roles;
}

std::shared_ptr<const ColumnRoles> ColumnRoles::for_file(const std::vector<ColumnRoles>& all,
                                                         const Path& file) {
  if (all.empty()) return nullptr;
  const std::string path = absolute(file).lexically_normal().string() + "/";
  const ColumnRoles* closest = nullptr;
  std::pair<std::size_t, std::size_t> best;  // Where its name ends in the path, and its length.
  for (const ColumnRoles& roles : all) {
    const std::size_t at = roles.files.empty() ? 0 : path.rfind("/" + roles.files + "/");
    if (at == std::string::npos) continue;
    const std::pair closeness{at + roles.files.size(), roles.files.size()};
    if (closest != nullptr && closeness <= best) continue;
    closest = &roles;
    best = closeness;
  }
  return closest != nullptr ? std::make_shared<ColumnRoles>(*closest) : nullptr;
}

std::string ColumnRoles::field(const char* role) const {
  const auto found = fields.find(role);
  return found == fields.end() ? "" : found->second;
}

std::string ColumnRoles::spelled() const {
  std::vector<std::string> pairs;
  pairs.reserve(fields.size());
  for (const auto& [role, name] : fields) pairs.push_back(fmt::format("{}={}", role, name));
  return fmt::format("{}{}{}", files, files.empty() ? "" : ":", fmt::join(pairs, ","));
}

bool ColumnRoles::fits(const std::vector<std::string>& names) const {
  const std::string needed = has("chosen") ? field("chosen") : main_field();
  return std::ranges::any_of(names, [&](const std::string& name) {
    return in_lower_case(trimmed(name)) == in_lower_case(needed);
  });
}

OrderedJson ColumnRoles::apply(const Fields& given, bool needs_response) const {
  OrderedJson usual = with_prompt(given, needs_response);
  for (const char* role : {"chosen", "rejected", "score"}) {
    if (has(role)) usual[role] = given.at(field(role));
  }
  if (given.is_filled(field("margin"))) usual["margin"] = given.at(field("margin"));
  return usual;
}

OrderedJson ColumnRoles::with_prompt(const Fields& given, bool needs_response) const {
  JsonMembers usual;
  for (const auto& [role, name] : {std::pair{"system", "system"},
                                   {"history", "history"},
                                   {"masked_history", "history"},
                                   {"reasoning", "reasoning_content"},
                                   {"tools", "tools"},
                                   {"documents", "documents"},
                                   {"template_args", "chat_template_kwargs"}}) {
    if (given.is_filled(field(role))) usual.emplace_back(name, given.at(field(role)));
  }
  if (given.is_filled(field("label"))) usual.emplace_back("kto_tag", given.flag(field("label")));
  if (main_field().empty()) return object_of(std::move(usual));
  if (fields.contains("messages")) {
    usual.emplace_back("messages", given.list(main_field()));
    return object_of(std::move(usual));
  }
  const std::string query = given.spelled_if_any(field("query"));
  const std::string response = field("response");
  OrderedJson prompt = given.at(main_field());
  const bool has_turns = prompt.is_array() && fields.contains("prompt");
  // Beside a prompt, earlier answers are context; beside an instruction they are learned.
  const bool is_instruction = !has_turns && !fields.contains("masked_history");
  if (has_turns && prompt.size() > 1 && is_same_name(response, main_field())) {
    usual.emplace_back("completion", std::move(prompt.back()));
    prompt.erase(prompt.size() - 1);
  } else if (!response.empty() && (needs_response || given.is_filled(response))) {
    const OrderedJson& answer = given.at(response);
    usual.emplace_back(is_instruction ? "output" : "completion",
                       answer.is_structured() ? answer : OrderedJson(given.spelled(response)));
  }
  if (has_turns) {
    usual.emplace_back("input", query);
  } else {
    const std::string text = !query.empty() && prompt.is_null() ? "" : given.spelled(main_field());
    prompt = text + (text.empty() || query.empty() ? "" : "\n") + query;
  }
  const char* asking = is_instruction ? "instruction" : "prompt";
  usual.emplace_back(fields.contains("text") ? "text" : asking, std::move(prompt));
  return object_of(std::move(usual));
}

std::string ColumnRoles::describe(const Fields& given) const {
  std::vector<std::string> found;
  for (const auto& [role, name] : fields) {
    if (given.has(name)) found.push_back(fmt::format("\"{}\" as the {}", name, role));
  }
  return fmt::to_string(fmt::join(found, ", "));
}

}  // namespace lockstep
