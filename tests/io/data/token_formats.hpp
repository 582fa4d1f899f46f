#pragma once

#include <fmt/core.h>

#include "tests/io/data/data_files.hpp"

/// Writes the token files of other trainers.
namespace lockstep::test {

using IdRows = std::vector<std::vector<Token>>;

inline IdRows id_rows(const Dataset& data) {
  IdRows rows;
  for (Index number = 0; number < data.examples(); ++number)
    rows.push_back(data.example(number).ids);
  return rows;
}

inline std::string numpy_file(const std::string& type, const std::string& shape,
                              const std::string& values) {
  const std::string header =
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': {}, }}\n", type, shape);
  return std::string("\x93NUMPY\1\0", 8) +
         as_stored<std::uint16_t>({static_cast<std::uint16_t>(header.size())}) + header + values;
}

inline std::string megatron_index(char code, const std::vector<std::int32_t>& lengths,
                                  const std::vector<Index>& offsets,
                                  const std::vector<Index>& documents) {
  return std::string("MMIDIDX\0\0", 9) + as_stored<Index>({1}) + code +
         as_stored<Index>({std::ssize(lengths), std::ssize(documents)}) + as_stored(lengths) +
         as_stored(offsets) + as_stored(documents);
}

/// Chats of varied lengths, as open-instruct, MiniLLM and records would store them.
class StoredChats {
 public:
  explicit StoredChats(Index count) {
    for (Index chat = 0; chat < count; ++chat) {
      const Index prompt = 2 + chat % 5;
      const Index length = prompt + 1 + chat % 11;
      std::string ids;
      std::string labels;
      offsets_.push_back(4 * std::ssize(separated_));
      lengths_.push_back(static_cast<std::int32_t>(length + 1));
      documents_ += fmt::format("{},{}\n", tokens_.size(), std::ssize(tokens_) + length);
      for (Index at = 0; at < length; ++at) {
        const auto id = static_cast<std::int32_t>((chat * 31 + at * at) % 390 + 3);
        if (at == prompt) separated_.push_back(INT32_MAX);
        separated_.push_back(id);
        tokens_.push_back(id);
        mask_ += static_cast<char>(at >= prompt);
        ids += fmt::format("{}{}", at > 0 ? "," : "", id);
        labels += fmt::format("{}{}", at > 0 ? "," : "", at >= prompt ? id : -100);
      }
      records_ += fmt::format("{{\"input_ids\": [{}], \"labels\": [{}]}}\n", ids, labels);
    }
  }

  Path as_open_instruct(const Scratch& scratch) const {
    scratch.write("labels_mask_part_0000.npy", mask_);
    scratch.write("token_ids_part_0000.csv.gz", documents_);  // Read by its content, not its name.
    return scratch.write("token_ids_part_0000.npy", as_stored(tokens_));
  }
  Path as_minillm(const Scratch& scratch) const {
    scratch.write("train_0.idx", megatron_index(4, lengths_, offsets_, {0}));
    return scratch.write("train_0.bin", as_stored(separated_));
  }
  Path as_records(const Scratch& scratch) const { return scratch.write("records.jsonl", records_); }

 private:
  std::vector<std::int32_t> tokens_;
  std::vector<std::int32_t> separated_;
  std::vector<std::int32_t> lengths_;
  std::vector<Index> offsets_;
  std::string mask_;
  std::string documents_;
  std::string records_;
};

}  // namespace lockstep::test
