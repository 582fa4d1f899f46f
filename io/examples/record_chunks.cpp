#include "io/examples/record_chunks.hpp"

#include <fmt/core.h>

#include "io/examples/wire.hpp"
#include "io/records/feedback_shape.hpp"
#include "io/text/text.hpp"

namespace lockstep {
namespace {

/// What the records of one file point to.
struct TravellingFile {
  RecordFile file;
  std::string unit = {};
  std::optional<ColumnRoles> roles = {};
};

// The bindings stop the build if a struct gains a member.
void each_member(TravellingFile& travelling, auto& visit) {
  auto& [path, unit, columns] = travelling.file;
  visit(path, travelling.unit, columns, travelling.roles);
  unit = travelling.unit.c_str();
}

}  // namespace

void each_member(ColumnRoles& roles, auto& visit) {
  auto& [files, fields] = roles;
  visit(files, fields);
}

/// Less what it points to.
void each_member(RawRecord& record, auto& visit) {
  auto& [file, number, cells, roles, empty_texts] = record;
  visit(number, cells, empty_texts);
}

std::string RecordChunk::packed() const {
  wire::Writer writer;
  writer(records.size());
  const RecordFile* last = nullptr;
  for (const RawRecord& record : records) {
    const bool starts_file = std::exchange(last, record.file.get()) != record.file.get();
    writer(record, starts_file);
    if (!starts_file) continue;
    TravellingFile file{*record.file, record.file->unit};
    if (record.roles) file.roles = *record.roles;
    writer(file);
  }
  return std::move(writer.bytes);
}

RecordChunk RecordChunk::unpacked(std::string_view bytes) {
  wire::Reader reader(bytes);
  RecordChunk chunk;
  chunk.records.resize(reader.next<std::size_t>());
  std::shared_ptr<TravellingFile> last;
  for (RawRecord& record : chunk.records) {
    reader(record);
    if (reader.next<bool>()) reader(*(last = std::make_shared<TravellingFile>()));
    record.file = {last, &last->file};
    if (last->roles) record.roles = {last, &last->roles.value()};
  }
  return chunk;
}

RecordChunks::RecordChunks(std::vector<Path> files, RecordFormat format, Purpose purpose)
    : files_(std::move(files)), format_(std::move(format)), purpose_(purpose) {
  for (const Path& file : files_) {
    std::error_code unknown;
    const auto bytes = static_cast<Index>(file_size(file, unknown));
    bytes_before_.push_back(bytes_before_.back() + (unknown ? 0 : bytes));
  }
}

/// For a language model these would be a part of the prompt.
void RecordChunks::note_fields_for_rewards(const Fields& given, const Path& file) {
  const RecordShape shape = RecordShape::of(given, format_, purpose_);
  for (const char* name : {"system", "system_prompt", "history", "instruction", "input", "context",
                           "tools", "documents", "chat_template_kwargs"}) {
    if (!shape.reads_beside(name, given, false) || shape.asks_with(name, false)) continue;
    notes_.push_back(
        fmt::format("warning: the field \"{}\" of {} goes only to the rewards; --columns can put "
                    "it in the prompt",
                    name, file.string()));
  }
}

void RecordChunks::note_fields(const RawRecord& first) {
  const OrderedJson record = first.parse();
  in_context(first.place(), [&] {
    const Fields given(record);
    const std::string fields =
        roles_ ? roles_->describe(given)
               : RecordShape::of(given, format_, purpose_).describe(given, format_, purpose_);
    if (!roles_ && (purpose_ == Purpose::prefer || purpose_ == Purpose::reward))
      refuse_unread_prompt(given, RecordShape::of(given, format_, purpose_));
    if (fields == std::exchange(fields_, fields)) return;
    notes_.push_back(fmt::format("reading {} from {}", fields, first.file->path.string()));
    if (!roles_ && purpose_ == Purpose::sample) note_fields_for_rewards(given, first.file->path);
    if (!roles_) return;
    if (given.is_filled("tools") && !roles_->fields.contains("tools")) {
      notes_.push_back(fmt::format("warning: --columns leaves out the field \"tools\" of {}",
                                   first.file->path.string()));
    }
    for (const auto& [role, name] : roles_->fields) {
      if (given.has(name) || role == "response") continue;
      notes_.push_back(fmt::format("warning: the first record of {} has no field \"{}\"",
                                   first.file->path.string(), name));
    }
  });
}

std::optional<RawRecord> RecordChunks::next_record() {
  for (; has_more(); ++file_) {
    const bool is_first = !source_;
    if (is_first) {
      roles_ = ColumnRoles::for_file(format_.columns, files_[file_]);
      const auto is_header = [&](const std::vector<std::string>& names) {
        return roles_ ? roles_->fits(names) : RecordShape::fits(names, format_, purpose_);
      };
      source_ = open_records(files_[file_], is_header, format_, purpose_);
    }
    if (!is_first && records_ == format_.most_records) {
      notes_.push_back(
          fmt::format("--max-examples ends {} after {} records", files_[file_].string(), records_));
    } else if (std::optional<RawRecord> record = source_->next()) {
      records_ = is_first ? 1 : records_ + 1;
      record->roles = roles_;
      if (is_first) note_fields(*record);
      return record;
    }
    if (is_first) notes_.push_back(fmt::format("warning: {} has no rows", files_[file_].string()));
    notes_.insert(notes_.end(), source_->notes.begin(), source_->notes.end());
    source_.reset();
  }
  return std::nullopt;
}

RecordChunk RecordChunks::next() {
  constexpr std::size_t chunk_bytes = std::size_t{1} << 19;
  constexpr std::size_t fewest_records = 64;
  constexpr std::size_t most_bytes = 32 * chunk_bytes;
  RecordChunk chunk;
  try {
    // Long documents get a larger chunk, or most threads would have none.
    for (std::size_t bytes = 0;
         bytes < (chunk.records.size() < fewest_records ? most_bytes : chunk_bytes);) {
      std::optional<RawRecord> record = next_record();
      if (!record) break;
      for (const std::string& cell : record->cells) bytes += sizeof(RawRecord) + cell.size();
      chunk.records.push_back(*std::move(record));
    }
  } catch (const Error&) {
    chunk.fault = std::current_exception();
    file_ = files_.size();
  }
  return chunk;
}

double RecordChunks::progress() const {
  if (!has_more()) return 1;
  const Index read = bytes_before_[file_] + (source_ ? source_->position() : 0);
  return static_cast<double>(read) / static_cast<double>(std::max(bytes_before_.back(), read + 1));
}

}  // namespace lockstep
