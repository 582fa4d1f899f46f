#include "app/adapter/own_base.hpp"

#include "app/adapter/adapter_config.hpp"

namespace lockstep {
namespace {

constexpr const char* own_base_field = "lockstep_base";

std::optional<OwnBase> own_base_in(const Json& config) {
  const Json fields = field_of(config, own_base_field);
  if (fields.is_null()) return std::nullopt;
  OwnBase base{fields.at("folder"), fields.at("fingerprint"), fields.at("source"),
               fields.at("revision"), fields.at("precision")};
  if (!base.folder.starts_with("base-") || Path(base.folder).has_parent_path())
    throw InputError("expected the name of a base's folder, found " + excerpt(base.folder));
  return base;
}

// A path may hold bytes that JSON cannot.
std::string text_with_paths(const Json& fields) {
  return fields.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

void name_base(SmallFiles& companions, const std::string& model, const std::string& revision) {
  Json config = parse_object(companions.at(adapter_config_name));
  config["base_model_name_or_path"] = model;
  config.erase("revision");
  if (!revision.empty()) config["revision"] = revision;
  companions[adapter_config_name] = text_with_paths(config);
}

}  // namespace

std::optional<OwnBase> OwnBase::among(const SmallFiles& companions) {
  if (!companions.contains(adapter_config_name)) return std::nullopt;
  return own_base_in(parse_object(companions.at("config.json")));
}

std::optional<OwnBase> OwnBase::of(const Path& adapter) {
  const Path path = adapter / base_config_name;
  if (adapter.empty() || !is_present(path)) return std::nullopt;
  const Json config = read_json_object(path);
  return reading_json(path, [&] { return own_base_in(config); });
}

void OwnBase::add_to(SmallFiles& companions) const {
  Json config = parse_object(companions.at("config.json"));
  config[own_base_field] = {{"folder", folder},
                            {"fingerprint", fingerprint},
                            {"source", source},
                            {"revision", revision},
                            {"precision", precision}};
  companions["config.json"] = text_with_paths(config);
}

void OwnBase::name_in(SmallFiles& companions, const Path& adapter) const {
  name_base(companions, weakly_canonical(absolute(adapter)) / folder, "");
}

void OwnBase::name_as_absent_in(SmallFiles& companions, const Path& adapter) const {
  if (parse_object(companions.at("config.json")).contains("quantization_config"))
    return name_in(companions, adapter);
  name_base(companions, source, revision);
}

}  // namespace lockstep
