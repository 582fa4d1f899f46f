#include "io/weights/export_form.hpp"

#include <fmt/format.h>

#include "io/text/json.hpp"
#include "model/core/errors.hpp"

namespace lockstep {

ExportForm ExportForm::of(const SafetensorsReader& weights) {
  ExportForm made{weights.form(), absolute(weights.folder())};
  for (const auto& tensor : weights.carried()) made.carried.push_back(tensor.first);
  return made;
}

ExportForm ExportForm::among(const SmallFiles& companions) {
  ExportForm read;
  if (!companions.contains(file_name)) return read;
  reading_json(file_name, [&] {
    const Json fields = parse_object(companions.at(file_name));
    for (const Json& pair : fields.at("renamings"))
      read.form.renamings.push_back({pair.at(0), pair.at(1)});
    fields.at("expert_layers").get_to(read.form.expert_layers);
    fields.at("patterns").get_to(read.form.carried);
    fields.at("carried").get_to(read.carried);
    read.source = fields.at("source").get<std::string>();
  });
  return read;
}

void ExportForm::add_to(SmallFiles& companions) const {
  if (form.renamings.empty() && form.expert_layers.empty() && carried.empty()) return;
  Json renamings = Json::array();
  for (const FileForm::Renaming& renaming : form.renamings)
    renamings.push_back(Json::array({renaming.in_model, renaming.in_files}));
  const Json fields{{"renamings", renamings},
                    {"expert_layers", form.expert_layers},
                    {"patterns", form.carried},
                    {"carried", carried},
                    {"source", carried.empty() ? "" : source.string()}};
  // A path may hold bytes that JSON cannot.
  companions[file_name] = fields.dump(-1, ' ', false, Json::error_handler_t::replace);
}

SafetensorsReader ExportForm::open_source() const {
  try {
    SafetensorsReader weights(source);
    weights.expect_form(form);
    if (of(weights).carried == carried) return weights;
    throw InputError(source.string() + " has other such tensors");
  } catch (const InputError& error) {
    throw InputError(
        fmt::format("the export copies {} untrained tensors, such as {}, from the model that the "
                    "run began with, but {}; "
                    "name that model with --model",
                    carried.size(), carried.front(), error.what()));
  }
}

}  // namespace lockstep
