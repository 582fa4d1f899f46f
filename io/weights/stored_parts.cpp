#include "io/weights/stored_parts.hpp"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <functional>
#include <numeric>

namespace lockstep {
namespace {

/// Where a renaming's text stands in a name.
std::size_t find_renamed(const std::string& name, const std::string& text) {
  if (text.starts_with('.')) return name.find(text);
  return name.starts_with(text) ? 0 : std::string::npos;
}

std::string name_in_files(std::string name, const FileForm& form) {
  for (const FileForm::Renaming& renaming : form.renamings) {
    const std::size_t at = find_renamed(name, renaming.in_model);
    if (at != std::string::npos)
      return name.replace(at, renaming.in_model.size(), renaming.in_files);
  }
  return name;
}

}  // namespace

Index StoredPart::elements() const {
  return std::reduce(shape.begin(), shape.end(), Index{1}, std::multiplies());
}

std::vector<Index> StoredPart::stored_shape(Index members) const {
  std::vector<Index> whole = shape;
  if (stacking == Stacking::new_axis) whole.insert(whole.begin(), members);
  if (stacking == Stacking::rows) whole.front() *= members;
  if (stacking == Stacking::interleaved) whole.back() *= members;
  return whole;
}

std::vector<StoredPart> stored_parts(const std::string& name, const std::vector<Index>& shape,
                                     const FileForm& form) {
  StoredPart part{name_in_files(name, form), shape};
  const std::size_t bracket = part.name.rfind('[');
  if (!part.name.ends_with(']') || bracket == std::string::npos) return {part};
  std::from_chars(&part.name[bracket + 1], &part.name.back(), part.member);
  part.name.resize(bracket);
  part.stacking = StoredPart::Stacking::new_axis;
  if (part.name.ends_with(".lora_A.weight")) part.stacking = StoredPart::Stacking::rows;
  if (part.name.ends_with(".lora_B.weight")) part.stacking = StoredPart::Stacking::interleaved;
  if (part.stacking != StoredPart::Stacking::new_axis || form.expert_layers.empty()) return {part};

  const auto of_layer = [&](std::size_t layer) {
    return fmt::format("{}.{}.{}.weight", part.name.substr(0, part.name.rfind('.')), part.member,
                       form.expert_layers.at(layer));
  };
  if (part.name.ends_with(".down_proj")) return {{of_layer(2), shape}};
  const std::vector<Index> half{shape.front() / 2, shape.back()};
  return {{of_layer(0), half}, {of_layer(1), half, part.elements() / 2}};
}

FileForm form_in_use(const FileForm& possible, const std::vector<std::string>& stored_names) {
  // What is carried may be laid out in its own way.
  const auto occurs = [&](const std::string& text) {
    return std::ranges::any_of(stored_names, [&](const std::string& name) {
      return find_renamed(name, text) != std::string::npos && !matches_any(possible.carried, name);
    });
  };
  FileForm form = possible;
  std::erase_if(form.renamings, [&](const FileForm::Renaming& renaming) {
    return stored_names.empty() ? !renaming.is_usual : !occurs(renaming.in_files);
  });
  const bool has_stacks = occurs(".experts.gate_up_proj") || occurs(".experts.down_proj");
  if (has_stacks) form.expert_layers.clear();
  return form;
}

bool matches_any(const std::vector<std::string>& shell_patterns, const std::string& name) {
  return std::ranges::any_of(shell_patterns, [&](const std::string& pattern) {
    return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  });
}

}  // namespace lockstep
