// lockstep-parquet FILE prints the number of rows of a Parquet or Arrow file, followed by the JSON
// that the datasets library noted in it, if any. Then it prints each row as a line of JSON. A line
// that starts with ! is an error. It is a program of its own so that Arrow, and the dozens of
// libraries that it brings, need not agree with those of MPI and HDF5.
#include <arrow/array.h>
#include <arrow/buffer.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/key_value_metadata.h>
#include <arrow/util/utf8.h>
#include <parquet/arrow/reader.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <iostream>
#include <type_traits>

namespace {

void put_text(std::string_view text, std::string& line) {
  line += '"';
  for (const char byte : text) {
    if (static_cast<unsigned char>(byte) < 0x20) {
      line.append(byte < 0x10 ? "\\u000" : "\\u001") += "0123456789abcdef"[byte & 0xf];
      continue;
    }
    if (byte == '"' || byte == '\\') line += '\\';
    line += byte;
  }
  line += '"';
}

template <class Array>
const Array& as(const arrow::Array& array) {
  return static_cast<const Array&>(array);
}

template <class Array>
void put_number(const arrow::Array& array, std::int64_t row, std::string& line) {
  const auto value = as<Array>(array).Value(row);
  std::array<char, 32> digits{};
  char* end = std::to_chars(digits.begin(), digits.end(), value).ptr;
  const std::string_view text(digits.begin(), end);
  line += std::isfinite(value) ? text : "null";
  // A template writes a tool's argument 3.0 otherwise than 3.
  const bool looks_whole = text.find_first_not_of("-0123456789") == std::string_view::npos;
  if (std::is_floating_point_v<decltype(value)> && looks_whole) line += ".0";
}

/// It matters only if the recipe uses this column, and the error then shows it.
void put_unreadable(const arrow::Array& array, std::string& line) {
  line += R"({"a value of type":")" + array.type()->name() + "\"}";
}

/// Some writers do not mark their strings as such.
template <class Array>
void put_bytes(const arrow::Array& array, std::int64_t row, std::string& line) {
  const std::string_view bytes = as<Array>(array).GetView(row);
  if (!arrow::util::ValidateUTF8(bytes)) return put_unreadable(array, line);
  put_text(bytes, line);
}

/// Arrow makes a timestamp of a JSON string such as "2024-01-31", so midnight is left out.
void put_time(const arrow::Array& array, std::int64_t row, std::string& line) {
  const auto value = array.GetScalar(row);
  if (!value.ok()) return put_unreadable(array, line);
  std::string text = value.ValueUnsafe()->ToString();
  if (const std::size_t gap = text.find(' '); gap != std::string::npos) {
    text[gap] = 'T';
    const std::size_t fraction = std::min(text.find('.'), text.size());
    if (text.find_first_not_of(".0", fraction) == std::string::npos) text.resize(fraction);
    if (text.ends_with("T00:00:00")) text.resize(gap);
  }
  put_text(text, line);
}

std::string on_one_line(std::string_view json) {
  std::string text(json);
  std::ranges::replace_if(
      text, [](char each) { return each == '\n' || each == '\r'; }, ' ');
  return text;
}

void put_json(const arrow::Array& storage, std::int64_t row, std::string& line) {
  const std::string_view text = storage.type_id() == arrow::Type::STRING
                                    ? as<arrow::StringArray>(storage).GetView(row)
                                : storage.type_id() == arrow::Type::LARGE_STRING
                                    ? as<arrow::LargeStringArray>(storage).GetView(row)
                                    : as<arrow::StringViewArray>(storage).GetView(row);
  // Broken JSON would spill into the columns after it.
  if (!nlohmann::json::accept(text)) return put_text(text, line);
  line += on_one_line(text);
}

void put_value(const arrow::Array& array, std::int64_t row, std::string& line);

template <class Array>
void put_list(const arrow::Array& array, std::int64_t row, std::string& line) {
  const auto& lists = as<Array>(array);
  line += '[';
  for (std::int64_t item = 0; item < lists.value_length(row); ++item) {
    if (item > 0) line += ',';
    put_value(*lists.values(), lists.value_offset(row) + item, line);
  }
  line += ']';
}

/// Arrow gives an object the members of all others in its column, as nulls that its JSON never had.
void put_object(const arrow::StructArray& objects, std::int64_t row, bool keeps_nulls,
                std::string& line) {
  line += '{';
  for (int field = 0; field < objects.num_fields(); ++field) {
    if (!keeps_nulls && objects.field(field)->IsNull(row)) continue;
    if (line.back() != '{') line += ',';
    put_text(objects.type()->field(field)->name(), line);
    line += ':';
    put_value(*objects.field(field), row, line);
  }
  line += '}';
}

void put_map(const arrow::MapArray& maps, std::int64_t row, std::string& line) {
  line += '{';
  for (auto item = maps.value_offset(row); item < maps.value_offset(row + 1); ++item) {
    if (line.back() != '{') line += ',';
    std::string key;
    put_value(*maps.keys(), item, key);
    if (key.starts_with('"')) {
      line += key;
    } else {
      put_text(key, line);
    }
    line += ':';
    put_value(*maps.items(), item, line);
  }
  line += '}';
}

void put_extension(const arrow::ExtensionArray& array, std::int64_t row, std::string& line) {
  const bool is_json = array.extension_type()->extension_name() == "arrow.json";
  (is_json ? put_json : put_value)(*array.storage(), row, line);
}

void put_value(const arrow::Array& array, std::int64_t row, std::string& line) {
  using namespace arrow;
  const auto put = [&](std::string_view text) { line += text; };
  if (array.IsNull(row)) return put("null");
  switch (array.type_id()) {
    case Type::BOOL: return put(as<BooleanArray>(array).Value(row) ? "true" : "false");
    case Type::INT8: return put_number<Int8Array>(array, row, line);
    case Type::INT16: return put_number<Int16Array>(array, row, line);
    case Type::INT32: return put_number<Int32Array>(array, row, line);
    case Type::INT64: return put_number<Int64Array>(array, row, line);
    case Type::UINT8: return put_number<UInt8Array>(array, row, line);
    case Type::UINT16: return put_number<UInt16Array>(array, row, line);
    case Type::UINT32: return put_number<UInt32Array>(array, row, line);
    case Type::UINT64: return put_number<UInt64Array>(array, row, line);
    case Type::FLOAT: return put_number<FloatArray>(array, row, line);
    case Type::DOUBLE: return put_number<DoubleArray>(array, row, line);
    case Type::STRING: return put_text(as<StringArray>(array).GetView(row), line);
    case Type::LARGE_STRING: return put_text(as<LargeStringArray>(array).GetView(row), line);
    case Type::STRING_VIEW: return put_text(as<StringViewArray>(array).GetView(row), line);
    case Type::DECIMAL128: return put(as<Decimal128Array>(array).FormatValue(row));
    case Type::DATE32:
    case Type::DATE64:
    case Type::TIME32:
    case Type::TIME64:
    case Type::TIMESTAMP: return put_time(array, row, line);
    case Type::BINARY: return put_bytes<BinaryArray>(array, row, line);
    case Type::LARGE_BINARY: return put_bytes<LargeBinaryArray>(array, row, line);
    case Type::BINARY_VIEW: return put_bytes<BinaryViewArray>(array, row, line);
    case Type::FIXED_SIZE_BINARY: return put_bytes<FixedSizeBinaryArray>(array, row, line);
    case Type::EXTENSION: return put_extension(as<ExtensionArray>(array), row, line);
    case Type::MAP: return put_map(as<MapArray>(array), row, line);
    case Type::LIST_VIEW: return put_list<ListViewArray>(array, row, line);
    case Type::LARGE_LIST_VIEW: return put_list<LargeListViewArray>(array, row, line);
    case Type::LIST: return put_list<ListArray>(array, row, line);
    case Type::LARGE_LIST: return put_list<LargeListArray>(array, row, line);
    case Type::FIXED_SIZE_LIST: return put_list<FixedSizeListArray>(array, row, line);
    case Type::STRUCT: return put_object(as<StructArray>(array), row, false, line);
    case Type::DICTIONARY:
      return put_value(*as<DictionaryArray>(array).dictionary(),
                       as<DictionaryArray>(array).GetValueIndex(row), line);
    default: put_unreadable(array, line);
  }
}

void print_first_line(std::int64_t rows, const arrow::Schema& schema) {
  const std::string noted =
      schema.metadata() ? schema.metadata()->Get("huggingface").ValueOr("") : "";
  std::cout << rows << (nlohmann::json::accept(noted) ? ' ' + on_one_line(noted) : "") << std::endl;
}

arrow::Status print_batch(const arrow::RecordBatch& batch) {
  ARROW_ASSIGN_OR_RAISE(const auto rows, batch.ToStructArray());
  for (std::int64_t row = 0; row < rows->length(); ++row) {
    std::string line;
    put_object(*rows, row, true, line);
    if (!(std::cout << line << '\n')) return arrow::Status::IOError("cannot write");
  }
  return arrow::Status::OK();
}

/// Arrow's own formats are used as they lie, so their offsets must be checked.
arrow::Status print_checked_batch(const arrow::RecordBatch& batch) {
  ARROW_RETURN_NOT_OK(batch.ValidateFull());
  return print_batch(batch);
}

using InputFile = std::shared_ptr<arrow::io::RandomAccessFile>;

arrow::Status print_arrow_file(const InputFile& file) {
  ARROW_ASSIGN_OR_RAISE(const auto reader, arrow::ipc::RecordBatchFileReader::Open(file));
  ARROW_ASSIGN_OR_RAISE(const auto rows, reader->CountRows());
  print_first_line(rows, *reader->schema());
  for (int number = 0; number < reader->num_record_batches(); ++number) {
    ARROW_ASSIGN_OR_RAISE(const auto batch, reader->ReadRecordBatch(number));
    ARROW_RETURN_NOT_OK(print_checked_batch(*batch));
  }
  return arrow::Status::OK();
}

arrow::Status print_arrow_stream(const InputFile& file) {
  // Counting touches only the batches' headers, since the file is mapped.
  ARROW_RETURN_NOT_OK(file->Seek(0));
  ARROW_ASSIGN_OR_RAISE(const auto counter, arrow::ipc::RecordBatchStreamReader::Open(file));
  std::int64_t rows = 0;
  for (const auto& batch : *counter) {
    ARROW_RETURN_NOT_OK(batch.status());
    rows += (*batch)->num_rows();
  }
  // Arrow takes a stream that stops between two batches for whole, and ignores what follows one.
  ARROW_ASSIGN_OR_RAISE(const auto end, file->Tell());
  ARROW_ASSIGN_OR_RAISE(const auto size, file->GetSize());
  ARROW_ASSIGN_OR_RAISE(const auto last, file->ReadAt(end - 8, 8));
  if (end != size || last->ToString() != std::string("\xff\xff\xff\xff\0\0\0\0", 8)) {
    return arrow::Status::Invalid("the stream is cut off, or the file goes on after its end");
  }
  print_first_line(rows, *counter->schema());

  ARROW_RETURN_NOT_OK(file->Seek(0));
  ARROW_ASSIGN_OR_RAISE(const auto reader, arrow::ipc::RecordBatchStreamReader::Open(file));
  for (const auto& batch : *reader) {
    ARROW_RETURN_NOT_OK(batch.status());
    ARROW_RETURN_NOT_OK(print_checked_batch(**batch));
  }
  return arrow::Status::OK();
}

arrow::Status print_parquet(const char* path) {
  parquet::ReaderProperties streaming;
  streaming.enable_buffered_stream();
  streaming.set_page_checksum_verification(true);
  parquet::ArrowReaderProperties batches;
  batches.set_batch_size(256);
  batches.set_pre_buffer(false);
  batches.set_arrow_extensions_enabled(true);
  parquet::arrow::FileReaderBuilder builder;
  ARROW_RETURN_NOT_OK(builder.OpenFile(path, false, streaming));
  ARROW_ASSIGN_OR_RAISE(const auto file, builder.properties(batches)->Build());
  ARROW_ASSIGN_OR_RAISE(const auto reader, file->GetRecordBatchReader());
  const auto metadata = file->parquet_reader()->metadata();
  print_first_line(metadata->num_rows(), *reader->schema());
  for (const auto& batch : *reader) {
    ARROW_RETURN_NOT_OK(batch.status());
    ARROW_RETURN_NOT_OK(print_batch(**batch));
  }
  return arrow::Status::OK();
}

arrow::Status print_rows(const char* path) {
  arrow::util::InitializeUTF8();
  ARROW_ASSIGN_OR_RAISE(const auto file, arrow::io::ReadableFile::Open(path));
  ARROW_ASSIGN_OR_RAISE(const auto start, file->Read(4));
  if (start->ToString() == "PAR1") return print_parquet(path);
  ARROW_ASSIGN_OR_RAISE(const auto mapped,
                        arrow::io::MemoryMappedFile::Open(path, arrow::io::FileMode::READ));
  return start->ToString() == "ARRO" ? print_arrow_file(mapped) : print_arrow_stream(mapped);
}

}  // namespace

int main(int argc, char** argv) {
  std::ios::sync_with_stdio(false);
  std::string problem = "usage: lockstep-parquet FILE";
  try {
    if (argc == 2) {
      const arrow::Status status = print_rows(argv[1]);
      if (status.ok()) return 0;
      problem = status.message();
    }
  } catch (const std::exception& error) {
    problem = error.what();
  }
  std::ranges::replace(problem, '\n', ' ');
  std::cout << '!' << problem << '\n';
  return 1;
}
