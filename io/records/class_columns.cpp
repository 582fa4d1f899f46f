#include "io/records/class_columns.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "io/records/arrow_records.hpp"
#include "io/records/fields.hpp"
#include "io/records/record_shape.hpp"
#include "io/sources/data_file_names.hpp"
#include "io/sources/dataset_card.hpp"

namespace lockstep {
namespace {

struct ClassColumn {
  std::string name;
  std::vector<std::string> classes;
};

/// The column that records with these features have their label in, if it declares classes.
ClassColumn class_column_among(const Json& features, const RecordFormat& format) {
  if (!features.is_object()) return {};
  JsonMembers columns;
  for (const auto& feature : features.items()) columns.emplace_back(feature.key(), feature.key());
  const OrderedJson record = object_of(std::move(columns));
  const Fields fields(record);
  const auto shape = RecordShape::find(fields, format, Purpose::classify);
  if (!shape || !fields.has(shape.value().label)) return {};
  const Json& feature = features.at(fields.text(shape.value().label));
  const Json names = field_of(feature, "names");
  if (field_of(feature, "_type") != "ClassLabel" || !names.is_array()) return {};
  ClassColumn column{shape.value().label, {}};
  for (const Json& name : names) {
    column.classes.push_back(name.is_string() ? name.get<std::string>() : name.dump());
  }
  const std::set<std::string> distinct(column.classes.begin(), column.classes.end());
  return distinct.size() == names.size() && names.size() > 1 ? column : ClassColumn();
}

/// The features that the files in `folder` give to a data file in it or below it.
Json features_described_in(const Path& folder, const Path& file) {
  const DatasetCard card = DatasetCard::read(folder);
  if (!card.features.empty()) return field_of(card.features, card.config_of(file));
  if (const Path infos = folder / "dataset_infos.json"; is_present(infos)) {
    const Json configs = read_json_object(infos);
    if (configs.size() == 1) return field_of(configs.front(), "features");
  }
  const Path info = folder / "dataset_info.json";
  return folder == file.parent_path() && is_present(info)
             ? field_of(read_json_object(info), "features")
             : Json();
}

ClassColumn class_column_of(const Path& given, const RecordFormat& format) {
  std::error_code unreadable;
  if (format.encoding.follows_first_release || !is_regular_file(given, unreadable)) return {};
  const Path file = absolute(given).lexically_normal();
  return in_context(given.string(), [&] {
    ClassColumn column;
    if (is_arrow_file(given)) column = class_column_among(arrow_features(given), format);
    // Repositories keep files as deep as data/CONFIG/SPLIT/.
    Path folder = file.parent_path();
    for (int level = 0; level < 4 && column.classes.empty(); ++level) {
      const Json features = features_described_in(folder, file);
      if (!features.is_null()) return class_column_among(features, format);
      folder = folder.parent_path();
    }
    return column;
  });
}

class LabelledRecords : public RecordSource {
 public:
  LabelledRecords(std::unique_ptr<RecordSource> all, std::string column)
      : all_(std::move(all)), column_(std::move(column)) {}

  std::optional<RawRecord> next() override {
    std::optional<RawRecord> record = all_->next();
    for (; record && is_unlabelled(record.value()); record = all_->next()) {
      if (unlabelled_++ == 0) first_ = record.value().place();
    }
    if (!record && !has_label_ && unlabelled_ > 0) {
      throw InputError(fmt::format(
          "{}: this row and all others have the label -1, which means none; choose another split",
          first_));
    }
    has_label_ = true;
    notes = all_->notes;
    if (unlabelled_ > 0) {
      notes.push_back(
          fmt::format("{} rows are left out, since the label -1 means none; the first is {}",
                      unlabelled_, first_));
    }
    return record;
  }
  Index position() const override { return all_->position(); }

 private:
  bool is_unlabelled(const RawRecord& record) const {
    const auto may_say_so = [](const std::string& cell) {
      return cell.find("-1") != std::string::npos;
    };
    if (std::ranges::none_of(record.cells, may_say_so)) return false;
    const OrderedJson fields = record.parse();
    return in_context(record.place(), [&] {
      if (!Fields(fields).has(column_)) return false;
      const OrderedJson& label = Fields(fields).at(column_);
      return label == -1 || label == "-1" || label == "-1.0";
    });
  }

  std::unique_ptr<RecordSource> all_;
  std::string column_;
  Index unlabelled_ = 0;
  std::string first_;
  bool has_label_ = false;
};

}  // namespace

std::vector<std::string> classes_of_file(const Path& file, const RecordFormat& format) {
  return class_column_of(file, format).classes;
}

std::unique_ptr<RecordSource> labelled_records(std::unique_ptr<RecordSource> all, const Path& file,
                                               const RecordFormat& format) {
  ClassColumn column = class_column_of(file, format);
  // A text file may spell the class "-1" out, while Arrow holds only numbers.
  const bool is_named = std::ranges::count(column.classes, "-1") > 0;
  if (column.classes.empty() || (is_named ? !is_arrow_file(file) : format.allows_no_label))
    return all;
  return std::make_unique<LabelledRecords>(std::move(all), std::move(column.name));
}

}  // namespace lockstep
