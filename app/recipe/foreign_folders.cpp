#include "app/recipe/foreign_folders.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "io/text/json.hpp"

namespace lockstep {
namespace {

Index count_files_among(const Path& folder, std::initializer_list<const char*> names) {
  return std::ranges::count_if(names, [&](const char* name) {
    std::error_code unreadable;
    return exists(folder / name, unreadable);
  });
}

/// Other programs have files of these names too.
bool is_json_with_field(const Path& file, const char* field) {
  std::error_code unreadable;
  if (!is_regular_file(file, unreadable)) return false;
  try {
    return read_json_object(file).contains(field);
  } catch (const Error&) {
    return false;
  }
}

std::string_view kind_of_folder(const Path& folder) {
  const std::string name = folder.filename();
  for (const char* start : {"models--", "datasets--", "spaces--"}) {
    if (name.starts_with(start)) return "the Hugging Face cache";
  }
  if (count_files_among(folder, {"identity.json", "recipe.yaml", "metrics.jsonl"}) > 1 ||
      is_json_with_field(folder / "identity.json", "recipe")) {
    return "a run's folder";
  }
  if (is_json_with_field(folder / "manifest.json", "fingerprints")) return "a checkpoint's folder";
  if (count_files_among(folder, {"adapter_config.json", "adapter_model.safetensors"}) > 0)
    return "an adapter's folder";
  const bool has_weights = count_files_among(folder, {"model.safetensors", "pytorch_model.bin",
                                                      "model.safetensors.index.json"}) > 0;
  const bool is_model = has_weights || is_json_with_field(folder / "config.json", "model_type");
  return is_model ? "a model's folder" : "";
}

std::string foreign_folder_at_or_above(Path folder) {
  for (; folder.has_relative_path(); folder = folder.parent_path()) {
    if (const std::string_view kind = kind_of_folder(folder); !kind.empty())
      return fmt::format("{} ({})", kind, folder.string());
  }
  return "";
}

}  // namespace

std::string foreign_folder_around(const Path& file) {
  constexpr int most_links = 40;  // As many as Linux follows.
  std::error_code failure;
  Path path = absolute(file);
  for (int links = 0; links <= most_links; ++links) {
    const Path real_folder = canonical(path.parent_path(), failure);
    for (const Path& folder : {real_folder, path.lexically_normal().parent_path()}) {
      if (std::string place = foreign_folder_at_or_above(folder); !place.empty()) return place;
    }
    const Path target = read_symlink(path, failure);
    if (failure) break;
    path = real_folder / target;
  }
  return "";
}

}  // namespace lockstep
