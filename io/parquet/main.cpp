// lockstep-parquet FILE prints the number of rows, and then each row as a line of JSON. A line that
// starts with ! is an error. It is a program of its own so that Arrow, and the dozens of libraries
// that it brings, need not agree with those of MPI and HDF5.
#include <arrow/array.h>
#include <arrow/record_batch.h>
#include <parquet/arrow/reader.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <iostream>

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
  line += std::isfinite(value) ? std::string_view(digits.begin(), end) : "null";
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

void put_object(const arrow::StructArray& objects, std::int64_t row, std::string& line) {
  line += '{';
  for (int field = 0; field < objects.num_fields(); ++field) {
    if (field > 0) line += ',';
    put_text(objects.type()->field(field)->name(), line);
    line += ':';
    put_value(*objects.field(field), row, line);
  }
  line += '}';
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
    case Type::LIST: return put_list<ListArray>(array, row, line);
    case Type::LARGE_LIST: return put_list<LargeListArray>(array, row, line);
    case Type::FIXED_SIZE_LIST: return put_list<FixedSizeListArray>(array, row, line);
    case Type::STRUCT: return put_object(as<StructArray>(array), row, line);
    case Type::DICTIONARY:
      return put_value(*as<DictionaryArray>(array).dictionary(),
                       as<DictionaryArray>(array).GetValueIndex(row), line);
    default:  // It matters only if the recipe uses this column, and the error then shows it.
      put(R"({"a value of type":")" + array.type()->name() + "\"}");
  }
}

arrow::Status print_rows(const char* path) {
  parquet::ReaderProperties streaming;
  streaming.enable_buffered_stream();
  streaming.set_page_checksum_verification(true);
  parquet::ArrowReaderProperties batches;
  batches.set_batch_size(256);
  batches.set_pre_buffer(false);
  parquet::arrow::FileReaderBuilder builder;
  ARROW_RETURN_NOT_OK(builder.OpenFile(path, false, streaming));
  ARROW_ASSIGN_OR_RAISE(const auto file, builder.properties(batches)->Build());
  std::cout << file->parquet_reader()->metadata()->num_rows() << '\n';

  ARROW_ASSIGN_OR_RAISE(const auto reader, file->GetRecordBatchReader());
  for (const auto& batch : *reader) {
    ARROW_RETURN_NOT_OK(batch.status());
    ARROW_ASSIGN_OR_RAISE(const auto rows, (*batch)->ToStructArray());
    for (std::int64_t row = 0; row < rows->length(); ++row) {
      std::string line;
      put_object(*rows, row, line);
      if (!(std::cout << line << '\n')) return arrow::Status::IOError("cannot write");
    }
  }
  return arrow::Status::OK();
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
