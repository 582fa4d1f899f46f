#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "io/dataset.hpp"
#include "io/file.hpp"

namespace lockstep {

class TextEncoder;

/// How records become examples. An empty field name means the usual one.
struct RecordFormat {
  std::string text_field;
  std::string prompt_field;
  std::string response_field;
  std::string chat_template = "auto";  ///< "auto", "none" or a file.

  bool uses_template_file() const { return chat_template != "auto" && chat_template != "none"; }
};

/// Each name as it is, or the files of a folder or pattern in sorted order.
std::vector<Path> expand_data_paths(const std::vector<std::string>& names);

/// Reads JSON lines of text, of prompts and responses, or of token ids.
class RecordReader {
 public:
  /// The folder's tokenizer is opened by the first record that needs it.
  RecordReader(Path model_folder, Index vocabulary, RecordFormat format);
  RecordReader(const RecordReader&) = delete;
  RecordReader& operator=(const RecordReader&) = delete;
  ~RecordReader();

  /// `before_row` may throw to end the reading.
  Dataset read(
      const std::vector<Path>& files, Index max_length,
      const std::function<void()>& before_row = [] {});
  Example example_of(const nlohmann::json& record);

 private:
  Example encode(const nlohmann::json& record);
  TextEncoder& encoder();

  Path model_folder_;
  Index vocabulary_;
  RecordFormat format_;
  std::unique_ptr<TextEncoder> encoder_;
};

}  // namespace lockstep
