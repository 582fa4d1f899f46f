#pragma once

#include <map>
#include <memory>

#include "io/examples/mapped_examples.hpp"
#include "io/examples/prepared_format.hpp"
#include "io/examples/reading_ranks.hpp"
#include "io/examples/record_encoder.hpp"

namespace lockstep {

/// Refuses a file that is for another task, or that the model's tokenizer did not make.
std::unique_ptr<MappedExamples> open_prepared_file(
    const Path& path, const RecordEncoder& encoder,
    const ReadingRanks& ranks = ReadingRanks::alone());

/// Writes a token file in constant memory. It appears under its name only once it is complete.
class PreparedWriter {
 public:
  /// Replaces an earlier token file, and nothing else.
  PreparedWriter(Path path, ExampleRules rules);

  void add(EncodedRecord record);
  void set_class_names(std::vector<std::string> names) { header_.class_names = std::move(names); }
  /// With each row of a long text.
  Index examples() const { return examples_ + summary().counts.further_rows; }
  const SourceSummary& summary() const { return header_.summary; }
  void publish(std::optional<std::uint64_t> tokenizer, const std::string& chat_template,
               const std::string& template_text = "");

 private:
  /// An array whose length is not known yet, in a file with no name.
  struct Spill {
    File file;
    PreparedHeader::Array array;
    std::string pending = {};

    void add(Index value);
    void flush();
    /// Up to `count` values.
    void read(Index first, Index count, std::string& bytes);
  };

  void start_array(const char* name, IntegerType type);
  void keep_labels();
  void add_tokens(const Example& example);
  void add_prompt_texts(const Example& example);
  void add_record_number();
  void add_whether_given(const Example& example);

  Path path_;
  Path partial_;
  PreparedHeader header_;
  LabelNumbers label_numbers_;
  std::map<std::string, Spill> spills_;
  Index examples_ = 0;
  Index records_ = 0;
};

}  // namespace lockstep
