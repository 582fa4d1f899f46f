#include "io/record_reader.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <glob.h>

#include <algorithm>
#include <limits>

#include "io/json.hpp"
#include "io/text.hpp"
#include "io/text_encoder.hpp"

namespace lockstep {
namespace {

std::vector<Path> matches_of(const std::string& pattern) {
  glob_t found{};
  glob(pattern.c_str(), GLOB_NOSORT, nullptr, &found);
  std::vector<Path> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

std::vector<Path> files_in(const Path& folder) {
  std::vector<Path> paths;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    const bool hidden = entry.path().filename().string().starts_with('.');
    if (!hidden && !entry.is_directory()) paths.push_back(entry.path());
  }
  if (error) throw InputError(fmt::format("cannot list {}: {}", folder.string(), error.message()));
  return paths;
}

[[noreturn]] void refuse_fields(const Json& record, const std::string& expected) {
  std::vector<std::string> names;
  for (const auto& item : record.items()) names.push_back(Json(item.key()).dump());
  throw InputError(fmt::format("expected {}, found the fields: {:.300}", expected,
                               names.empty() ? "none" : fmt::to_string(fmt::join(names, ", "))));
}

const std::string& text_in(const Json& record, const std::string& field) {
  const auto value = record.find(field);
  if (value == record.end()) refuse_fields(record, fmt::format("the field \"{}\"", field));
  if (!value->is_string()) {
    throw InputError(
        fmt::format("field \"{}\": expected a string, found {}", field, excerpt(*value)));
  }
  return value->get_ref<const std::string&>();
}

std::vector<Token> tokens_in(const Json& record, const char* field) {
  const Json& list = record.at(field);
  const auto refuse = [&](const Json& found) {
    return InputError(fmt::format("field \"{}\": expected a list of 32-bit whole numbers, found {}",
                                  field, excerpt(found)));
  };
  if (!list.is_array()) throw refuse(list);
  std::vector<Token> tokens;
  for (const Json& item : list) {
    if (!item.is_number_integer() ||
        std::abs(item.get<double>()) > std::numeric_limits<Token>::max()) {
      throw refuse(item);
    }
    tokens.push_back(item.get<Token>());
  }
  if (const std::size_t ids = record.at("input_ids").size(); tokens.size() != ids) {
    throw InputError(fmt::format("field \"{}\": expected {} entries like input_ids, found {}",
                                 field, ids, tokens.size()));
  }
  return tokens;
}

Example pretokenised(const Json& record) {
  Example example{tokens_in(record, "input_ids"), {}};
  example.labels = record.contains("labels") ? tokens_in(record, "labels") : example.ids;
  if (!record.contains("attention_mask")) return example;

  // Rows need no padding here, so padding that a file brings is dropped.
  const std::vector<Token> mask = tokens_in(record, "attention_mask");
  const auto begin = std::find_if(mask.begin(), mask.end(), [](Token on) { return on != 0; });
  const auto end = std::find_if(begin, mask.end(), [](Token on) { return on != 1; });
  if (std::any_of(end, mask.end(), [](Token on) { return on != 0; })) {
    throw InputError(
        "field \"attention_mask\": expected one run of ones, with zeros only around it");
  }
  for (std::vector<Token>* tokens : {&example.ids, &example.labels}) {
    tokens->resize(end - mask.begin());
    tokens->erase(tokens->begin(), tokens->begin() + (begin - mask.begin()));
  }
  return example;
}

}  // namespace

std::vector<Path> expand_data_paths(const std::vector<std::string>& names) {
  std::vector<Path> all;
  for (const std::string& name : names) {
    std::error_code unreadable;
    std::vector<Path> paths{name};
    if (is_directory(Path(name), unreadable)) {
      paths = files_in(name);
    } else if (!exists(Path(name), unreadable) && name.find_first_of("*?[") != std::string::npos) {
      paths = matches_of(name);
    }
    if (paths.empty()) throw InputError(fmt::format("there are no files in {}", name));
    std::ranges::sort(paths);
    all.insert(all.end(), paths.begin(), paths.end());
  }
  return all;
}

RecordReader::RecordReader(Path model_folder, Index vocabulary, RecordFormat format)
    : model_folder_(std::move(model_folder)), vocabulary_(vocabulary), format_(std::move(format)) {}

RecordReader::~RecordReader() = default;

TextEncoder& RecordReader::encoder() {
  if (!encoder_) encoder_ = std::make_unique<TextEncoder>(model_folder_, format_.chat_template);
  return *encoder_;
}

Example RecordReader::encode(const Json& record) {
  if (!format_.text_field.empty()) return encoder().text(text_in(record, format_.text_field));
  const bool pair_named = !format_.prompt_field.empty() || !format_.response_field.empty();
  if (!pair_named && record.contains("input_ids")) return pretokenised(record);

  const char* usual_response = record.contains("completion") ? "completion" : "response";
  if (pair_named || (record.contains("prompt") && record.contains(usual_response))) {
    const std::string& prompt =
        text_in(record, format_.prompt_field.empty() ? "prompt" : format_.prompt_field);
    const std::string& response =
        text_in(record, format_.response_field.empty() ? usual_response : format_.response_field);
    return encoder().exchange(prompt, response);
  }
  if (record.contains("text")) return encoder().text(text_in(record, "text"));
  refuse_fields(record, R"("text", "prompt" with "response", or "input_ids" (name others with )"
                        "--text-field, or --prompt-field and --response-field)");
}

Example RecordReader::example_of(const Json& record) {
  Example example = encode(record);
  const auto require_known = [&](const char* what, Token token, std::size_t position) {
    if (token >= 0 && token < vocabulary_) return;
    throw InputError(
        fmt::format("{} {} at position {} is outside the model's vocabulary of 0 to {}", what,
                    token, position, vocabulary_ - 1));
  };
  for (std::size_t i = 0; i < example.ids.size(); ++i) {
    require_known("token id", example.ids[i], i);
    if (example.labels[i] != no_target) require_known("label", example.labels[i], i);
  }
  return example;
}

Dataset RecordReader::read(const std::vector<Path>& files, Index max_length,
                           const std::function<void()>& before_row) {
  Dataset dataset(max_length);
  for (const Path& file : files) {
    for_each_line(file, [&](std::string_view line, Index number) {
      before_row();
      if (line[line.find_first_not_of(" \t")] != '{') {
        throw InputError(fmt::format("expected one JSON object on each line, found: {:.60}", line));
      }
      dataset.add(example_of(parse_object(line)), fmt::format("{} line {}", file.string(), number));
    });
  }
  return dataset;
}

}  // namespace lockstep
