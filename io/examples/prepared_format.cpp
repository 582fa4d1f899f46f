#include "io/examples/prepared_format.hpp"

#include <fmt/core.h>
#include <hdf5.h>

#include "io/system/hdf5.hpp"
#include "io/text/json.hpp"

namespace lockstep {
namespace {

constexpr const char* version_attribute = "lockstep_token_file_version";

hid_t stored_type(IntegerType type) {
  if (type.bytes == 1) return H5T_STD_U8LE;
  if (type.bytes == 2) return H5T_STD_U16LE;
  return type.bytes == 4 ? H5T_STD_I32LE : H5T_STD_I64LE;
}

hdf5::Handle portable_access() {
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  hdf5::Handle access(H5Pcreate(H5P_FILE_ACCESS));
  hdf5::check(H5Pset_fapl_sec2(access));
  hdf5::check(H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18));
  return access;
}

hdf5::Handle create_array(hid_t file, const std::string& name, PreparedHeader::Array& array) {
  const hdf5::Handle properties(H5Pcreate(H5P_DATASET_CREATE));
  hdf5::check(H5Pset_alloc_time(properties, H5D_ALLOC_TIME_EARLY));
  hdf5::check(H5Pset_fill_time(properties, H5D_FILL_TIME_NEVER));
  hdf5::check(H5Pset_obj_track_times(properties, false));  // Equal data gives equal files.
  const hsize_t count = array.count;
  hdf5::Handle dataset(H5Dcreate2(file, name.c_str(), stored_type(array.type),
                                  hdf5::Handle(H5Screate_simple(1, &count, nullptr)), H5P_DEFAULT,
                                  properties, H5P_DEFAULT));
  array.offset = count == 0 ? 0 : static_cast<Index>(H5Dget_offset(dataset));
  return dataset;
}

PreparedHeader::Array find_array(hid_t file, const char* name) {
  const hdf5::Handle dataset(H5Dopen2(file, name, H5P_DEFAULT));
  const hdf5::Handle type(H5Dget_type(dataset));
  const IntegerType own{static_cast<int>(H5Tget_size(type)), H5Tget_sign(type) == H5T_SGN_2};
  const Index count =
      hdf5::check(H5Sget_simple_extent_npoints(hdf5::Handle(H5Dget_space(dataset))));
  const auto offset = count == 0 ? 0 : static_cast<Index>(H5Dget_offset(dataset));
  if (hdf5::check(H5Tequal(type, stored_type(own))) == 0 || offset < 0) {
    throw InputError(fmt::format("expected /{} as 'prepare' wrote it: contiguous integers", name));
  }
  return {own, count, offset};
}

void require_known_version(hid_t file) {
  if (hdf5::check(H5Aexists(file, version_attribute)) == 0) {
    throw InputError("expected a token file from 'lockstep prepare', found another HDF5 file");
  }
  const hdf5::Handle attribute(H5Aopen(file, version_attribute, H5P_DEFAULT));
  Index version = 0;
  if (H5Sget_simple_extent_npoints(hdf5::Handle(H5Aget_space(attribute))) == 1) {
    hdf5::check(H5Aread(attribute, H5T_NATIVE_INT64, &version));
  }
  if (version == prepared_version) return;
  throw InputError(
      fmt::format("expected a format version up to {}, found {}; it needs a newer Lockstep",
                  prepared_version, version));
}

std::string description_of(const PreparedHeader& header) {
  const DatasetCounts& counts = header.summary.counts;
  Json labels = Json::array();
  for (const SeenLabel& label : header.summary.labels) labels.push_back(label.name);
  Json fields{{"task", header.rules.classifies ? "classify" : "lm"},
              {"tokenizer", header.tokenizer ? Json(*header.tokenizer) : Json()},
              {"template", header.chat_template},
              {"seq_len", header.rules.max_length},
              {"max_prompt_len", header.rules.max_prompt_length},
              {"labels", labels},
              {"fingerprint", header.summary.fingerprint},
              {"samples", header.samples},
              {"tokens", counts.tokens},
              {"targets", counts.targets},
              {"longest_row", counts.longest_row},
              {"cut_rows", counts.cut_rows},
              {"cut_prompts", counts.cut_prompts},
              {"rows_without_target", counts.rows_without_target},
              {"first_without_target", counts.first_without_target}};
  if (!header.template_text.empty()) fields["template_text"] = header.template_text;
  if (header.rules.cuts_both) fields["cut"] = "both";
  if (!header.rules.follows_first_release) fields["data_rules"] = 2;
  if (counts.further_rows > 0) fields["further_rows"] = counts.further_rows;
  if (!counts.left_out.empty()) fields["left_out"] = counts.left_out;
  if (header.records) fields["records"] = header.records.value();
  if (!header.class_names.empty()) fields["class_names"] = header.class_names;
  const std::string text = fields.dump(-1, ' ', false, Json::error_handler_t::replace);
  return fmt::format(R"({{"checksum":{},{})", hash_with(0, text), text.substr(1));
}

void read_description(const std::string& text, const Path& path, PreparedHeader& header) {
  const Json fields = parse_object(text);
  if (fields.at("checksum") != hash_with(0, fmt::format("{{{}", text.substr(text.find(',') + 1)))) {
    throw InputError("its description does not match its checksum");
  }
  if (!fields.at("tokenizer").is_null())
    header.tokenizer = fields["tokenizer"].get<std::uint64_t>();
  header.chat_template = fields.at("template");
  header.template_text = fields.value("template_text", "");
  header.rules = {0, fields.at("seq_len"), fields.at("max_prompt_len"),
                  fields.at("task") == "classify"};
  header.rules.cuts_both = fields.contains("cut");
  header.rules.follows_first_release = !fields.contains("data_rules");
  header.summary.counts = {fields.at("tokens"),
                           fields.at("targets"),
                           fields.at("longest_row"),
                           fields.at("cut_rows"),
                           fields.at("cut_prompts"),
                           fields.at("rows_without_target"),
                           fields.at("first_without_target"),
                           fields.value("further_rows", Index{0}),
                           fields.value("left_out", std::map<std::string, Index>())};
  if (fields.contains("records")) header.records = fields["records"].get<Index>();
  header.class_names = fields.value("class_names", std::vector<std::string>());
  header.samples = fields.at("samples");
  header.summary.fingerprint = fields.at("fingerprint");
  for (const Json& name : fields.at("labels"))
    header.summary.labels.push_back({name, path.string()});
}

}  // namespace

PreparedHeader PreparedHeader::read(const Path& path) {
  return reading_json(path, [&] {
    PreparedHeader header;
    try {
      const hdf5::Handle file(H5Fopen(path.c_str(), H5F_ACC_RDONLY, portable_access()));
      require_known_version(file);
      for (const char* name :
           {"description", "starts", "ids", "is_target", "labels", "classes", "first_lengths",
            "prompt_starts", "prompt_texts", "records", "is_given"}) {
        if (hdf5::check(H5Lexists(file, name, H5P_DEFAULT)) > 0) {
          header.arrays[name] = find_array(file, name);
        }
      }
    } catch (const hdf5::Failure& failure) {
      throw InputError(fmt::format("the token file is damaged: {}", failure.what()));
    }
    const Array text = header.arrays["description"];
    header.arrays.erase("description");
    read_description(std::string(MappedFile(path).bytes().substr(text.offset, text.count)), path,
                     header);
    return header;
  });
}

void PreparedHeader::create(const Path& path) {
  try {
    const hdf5::Handle creation(H5Pcreate(H5P_FILE_CREATE));
    hdf5::check(H5Pset_obj_track_times(creation, false));
    hdf5::Handle file(H5Fcreate(path.c_str(), H5F_ACC_EXCL, creation, portable_access()));
    {
      const hdf5::Handle version(H5Acreate2(file, version_attribute, H5T_STD_I64LE,
                                            hdf5::Handle(H5Screate(H5S_SCALAR)), H5P_DEFAULT,
                                            H5P_DEFAULT));
      hdf5::check(H5Awrite(version, H5T_NATIVE_INT64, &prepared_version));
      const std::string text = description_of(*this);
      Array description{{1}, std::ssize(text)};
      hdf5::check(H5Dwrite(create_array(file, "description", description), H5T_NATIVE_UINT8,
                           H5S_ALL, H5S_ALL, H5P_DEFAULT, text.data()));
      for (auto& [name, array] : arrays) create_array(file, name, array);
    }
    file.close();
  } catch (const hdf5::Failure& failure) {
    throw Error(fmt::format("cannot write {}: {}", path.string(), failure.what()));
  }
}

}  // namespace lockstep
