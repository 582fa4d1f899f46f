#include "app/import/llama_factory_columns.hpp"

#include <fmt/core.h>

#include <set>

#include "io/text/json.hpp"

namespace lockstep {
namespace {

bool has_pairs(FactoryStage stage) {
  return stage == FactoryStage::dpo || stage == FactoryStage::rm;
}

void refuse_other_kinds_of_data(const Json& entry, const Json& columns, FactoryStage stage) {
  const auto require = [&](const char* key, bool is_wanted) {
    const auto is_set = [](const Json& value) { return !value.is_null() && value != false; };
    if ((is_set(field_of(entry, key)) || is_set(field_of(columns, key))) == is_wanted) return;
    throw InputError(is_wanted ? fmt::format("this stage needs a dataset with {}", key)
                               : fmt::format("it has {}, which this stage cannot use", key));
  };
  for (const char* key : {"num_samples", "images", "videos", "audios"}) require(key, false);
  require("ranking", has_pairs(stage));
  require("kto_tag", stage == FactoryStage::kto);
}

/// Lockstep knows the parts of a turn, and who speaks, by their usual names only.
void require_usual_tags(const Json& tags) {
  const std::map<std::string, std::set<std::string>> usual{
      {"role_tag", {"from", "role"}},
      {"content_tag", {"value", "content"}},
      {"user_tag", {"human", "user"}},
      {"assistant_tag", {"gpt", "assistant", "chatgpt", "bot", "model"}},
      {"observation_tag", {"observation", "tool", "tool_response", "function_response", "ipython"}},
      {"function_tag", {"function_call", "tool_call"}},
      {"system_tag", {"system"}}};
  for (const auto& [tag, names] : usual) {
    const Json name = field_of(tags, tag);
    if (name.is_null() || names.contains(name.get<std::string>())) continue;
    throw InputError(fmt::format("its {} needs a usual name, such as {}", tag, *names.begin()));
  }
}

}  // namespace

ColumnRoles roles_in_llama_factory(const Json& entry, FactoryStage stage, bool masks_history) {
  const bool pretrains = stage == FactoryStage::pt;
  // Once an entry names any column, those that it leaves out have no default.
  const Json columns = entry.value("columns", Json{{"prompt", "instruction"},
                                                   {"query", "input"},
                                                   {"response", "output"},
                                                   {"messages", "conversations"}});
  refuse_other_kinds_of_data(entry, columns, stage);
  ColumnRoles roles;
  const auto take = [&](const char* theirs, const char* ours, bool is_needed = false) {
    const Json name = field_of(columns, theirs);
    if (name.is_null() || name.get<std::string>().empty()) {
      if (is_needed) throw InputError(fmt::format("its columns name no {}", theirs));
      return;
    }
    roles.fields[ours] = name.get<std::string>();
  };
  if (stage == FactoryStage::kto) take("kto_tag", "label", true);
  if (has_pairs(stage)) {
    take("chosen", "chosen", true);
    take("rejected", "rejected", true);
  }
  const std::string formatting = entry.value("formatting", "alpaca");
  if (formatting == "sharegpt" && !pretrains) {
    require_usual_tags(entry.value("tags", Json::object()));
    take("messages", masks_history ? "prompt" : "messages", true);
    if (masks_history) take("messages", "response");
    take("tools", "tools");
    take("system", "system");
    return roles;
  }
  if (formatting != "alpaca") throw InputError(fmt::format("its formatting is {}", formatting));
  take("prompt", pretrains ? "text" : "prompt", true);
  take("query", "query");
  if (pretrains && columns.contains("history")) throw InputError("it has history");
  if (pretrains) return roles;
  if (!has_pairs(stage)) take("response", "response", true);
  take("system", "system");
  take("history", masks_history ? "masked_history" : "history");
  take("tools", "tools");
  return roles;
}

}  // namespace lockstep
