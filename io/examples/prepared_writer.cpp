#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "io/examples/long_texts.hpp"
#include "io/examples/prepared_file.hpp"
#include "io/examples/token_files.hpp"

namespace lockstep {
namespace {

constexpr Index spill_piece = Index{1} << 16;

void require_replaceable(const Path& path) {
  if (!is_present(path)) return;
  try {
    if (is_hdf5_file(path) && !PreparedHeader::read(path).arrays.empty()) return;
  } catch (const InputError& error) {
    throw InputError(fmt::format("--out is taken: {}", error.what()));
  }
  throw InputError(fmt::format("--out: {} exists and is not a token file", path.string()));
}

}  // namespace

void PreparedWriter::Spill::add(Index value) {
  pending.append(reinterpret_cast<const char*>(&value), array.type.bytes);
  ++array.count;
  if (std::ssize(pending) >= spill_piece) flush();
}

void PreparedWriter::Spill::flush() {
  file.append(pending);
  pending.clear();
}

void PreparedWriter::Spill::read(Index first, Index count, std::string& bytes) {
  flush();
  bytes.resize(std::min(count, array.count - first) * array.type.bytes);
  file.read_at(first * array.type.bytes, std::as_writable_bytes(std::span(bytes)));
}

PreparedWriter::PreparedWriter(Path path, ExampleRules rules)
    : path_(std::move(path)), partial_(fmt::format("{}.partial-{}", path_.string(), getpid())) {
  header_.rules = std::move(rules);
  require_replaceable(path_);
  if (path_.has_parent_path()) make_folder(path_.parent_path());
  start_array("starts", {8, true});
  start_array("ids", header_.rules.vocabulary <= 1 << 16 ? IntegerType{2} : IntegerType{4, true});
  if (header_.rules.classifies) {
    start_array("classes", {4, true});
    start_array("first_lengths", {4, true});
  } else {
    start_array("is_target", {1});
  }
  spills_.at("starts").add(0);
}

void PreparedWriter::start_array(const char* name, IntegerType type) {
  remove_tree(partial_);
  spills_.emplace(name, Spill{File::update(partial_), {type}});
  remove_tree(partial_);
}

// A label differs from its id, which one byte a token cannot say.
void PreparedWriter::keep_labels() {
  start_array("labels", {4, true});
  Spill& ids = spills_.at("ids");
  Spill& labels = spills_.at("labels");
  std::string id_bytes;
  std::string flags;
  for (Index first = 0; first < ids.array.count; first += spill_piece) {
    ids.read(first, spill_piece, id_bytes);
    spills_.at("is_target").read(first, spill_piece, flags);
    const MappedArray values(id_bytes, ids.array.type);
    for (Index at = 0; at < values.size(); ++at)
      labels.add(flags[at] == 0 ? no_target : values[at]);
  }
  spills_.erase("is_target");
}

void PreparedWriter::add_tokens(const Example& example) {
  const auto add_all = [&](const char* name, const std::vector<Token>& values, bool as_flags) {
    Spill& spill = spills_.at(name);
    for (const Token value : values) spill.add(as_flags ? Token{value != no_target} : value);
  };
  if (header_.rules.classifies) {
    spills_.at("classes").add(example.label);
    spills_.at("first_lengths").add(example.first_length);
  } else {
    const auto is_plain = [](Token id, Token label) { return label == id || label == no_target; };
    if (!spills_.contains("labels") && !std::ranges::equal(example.ids, example.labels, is_plain)) {
      keep_labels();
    }
    const bool has_labels = spills_.contains("labels");
    add_all(has_labels ? "labels" : "is_target", example.labels, !has_labels);
  }
  add_all("ids", example.ids, false);
  spills_.at("starts").add(spills_.at("ids").array.count);
}

void PreparedWriter::add_prompt_texts(const Example& example) {
  if (!spills_.contains("prompt_starts")) {
    if (example.prompt_texts.empty() || header_.rules.follows_first_release) return;
    start_array("prompt_starts", {8, true});
    start_array("prompt_texts", {4, true});
    for (Index number = 0; number <= examples_; ++number) spills_.at("prompt_starts").add(0);
  }
  Spill& bounds = spills_.at("prompt_texts");
  for (const auto& [begin, end] : example.prompt_texts) {
    bounds.add(begin);
    bounds.add(end);
  }
  spills_.at("prompt_starts").add(bounds.array.count);
}

void PreparedWriter::add_record_number() {
  if (!spills_.contains("records")) {
    if (records_ == examples_) return;
    start_array("records", {8, true});
    for (Index number = 0; number < examples_; ++number) spills_.at("records").add(number);
  }
  spills_.at("records").add(records_);
}

void PreparedWriter::add_whether_given(const Example& example) {
  if (!spills_.contains("is_given")) {
    if (!example.is_given) return;
    start_array("is_given", {1});
    for (Index number = 0; number < examples_; ++number) spills_.at("is_given").add(0);
  }
  spills_.at("is_given").add(example.is_given ? 1 : 0);
}

void PreparedWriter::add(EncodedRecord record) {
  SourceSummary& summary = header_.summary;
  label_numbers_.number(record, summary.labels);
  if (record.examples.empty()) ++summary.counts.left_out[record.left_out];
  for (Example& example : record.examples) {
    add_tokens(example);
    add_prompt_texts(example);
    add_record_number();
    add_whether_given(example);
    ++examples_;
    for_each_row(std::move(example), header_.rules, [&](Example& row, bool continues_text) {
      summary.add(row, header_.rules, record.was_cut, record.origin, continues_text);
    });
  }
  ++records_;
}

void PreparedWriter::publish(std::optional<std::uint64_t> tokenizer,
                             const std::string& chat_template, const std::string& template_text) {
  header_.tokenizer = tokenizer;
  if (!tokenizer) spills_.erase("is_given");  // All are.
  header_.chat_template = chat_template;
  header_.template_text = template_text;
  if (records_ != examples_) header_.records = records_;
  std::string bytes;
  for (auto& [name, spill] : spills_) {
    header_.arrays[name] = spill.array;
    const int width = spill.array.type.bytes;
    for (const auto& [first, count] : sampled_blocks(spill.array.count * width)) {
      spill.read(first / width, count / width, bytes);
      header_.samples = hash_with(header_.samples, bytes);
    }
  }
  try {
    header_.create(partial_);
    const File file = File::update(partial_);
    for (const auto& [name, array] : header_.arrays) {
      for (Index first = 0; first < array.count; first += spill_piece) {
        spills_.at(name).read(first, spill_piece, bytes);
        file.write_at(array.offset + first * array.type.bytes, std::as_bytes(std::span(bytes)));
      }
      spills_.erase(name);
    }
    file.sync();
    require_replaceable(path_);
    rename_durably(partial_, path_);
  } catch (const Error&) {
    remove_tree(partial_);
    throw;
  }
}

}  // namespace lockstep
