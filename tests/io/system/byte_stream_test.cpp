#include "io/system/byte_stream.hpp"

#include <sys/stat.h>

#include <fstream>
#include <random>
#include <thread>

#include "model/core/errors.hpp"
#include "tests/io/system/packed.hpp"

namespace lockstep::test {
namespace {

class PackedBytes : public testing::TestWithParam<std::string (*)(const std::string&)> {
 protected:
  static std::string pack(const std::string& text) { return GetParam()(text); }

  static std::string whole_stream(const Path& path) {
    ByteStream stream(path);
    std::string bytes;
    while (stream.read_more(bytes)) {
    }
    return bytes;
  }

  std::string unpack(const std::string& packed) const {
    return whole_stream(scratch.write("packed", packed));
  }

  std::string letters(std::size_t count) {
    std::string text(count, 0);
    for (char& letter : text) letter = static_cast<char>('a' + random() % 26);
    return text;
  }

  Scratch scratch;
  std::mt19937 random{1};
};

INSTANTIATE_TEST_SUITE_P(Formats, PackedBytes, testing::Values(gzipped, in_zstd),
                         [](const auto& format) { return format.index == 0 ? "gzip" : "zstd"; });

TEST_P(PackedBytes, AreReadWholeFromJoinedFiles) {
  std::string text;
  std::string packed;
  const auto add = [&](const std::string& part) {
    text += part;
    packed += pack(part);
  };
  // These end at, before and after the ends of the buffers.
  for (const int size : {0, 65'536, 65'535, 0, 1, 4096, 65'537, 300'000}) add(letters(size));
  add(std::string(1 << 20, 'a'));
  for (int part = 0; part < 300; ++part) add(letters(random() % 50));
  add("");
  EXPECT_TRUE(unpack(packed) == text);
  EXPECT_EQ(unpack(pack("")), "");
}

TEST_P(PackedBytes, AreRefusedWhereverTheyAreCut) {
  for (const int size : {60, 300'000}) {
    const std::string first = pack(letters(size));
    const std::string both = first + pack(letters(size));
    for (std::size_t length = 4; length < both.size(); length += 1 + size / 20) {
      if (length == first.size()) continue;
      EXPECT_THAT(refusal([&] { unpack(both.substr(0, length)); }),
                  AllOf(HasSubstr("packed"), HasSubstr("cut off")))
          << length;
    }
  }
}

TEST_P(PackedBytes, NeverGiveAnotherTextWhenDamaged) {
  const std::string text = letters(80);
  const std::string packed = pack(text.substr(0, 40)) + pack(text.substr(40));
  int refused = 0;
  for (std::size_t at = 4; at < packed.size(); ++at) {
    std::string damaged = packed;
    damaged[at] ^= 4;
    try {
      EXPECT_EQ(unpack(damaged), text) << at;  // Some bytes, such as a time, do not matter.
    } catch (const InputError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, packed.size() * 3 / 4);
  EXPECT_THAT(refusal([&] { unpack(packed + "junk"); }), HasSubstr("packed"));
}

TEST_P(PackedBytes, ComeThroughAPipe) {
  const std::string text = letters(200'000);
  const std::string packed = pack(text) + pack(text);
  const Path pipe = scratch / "pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  const std::jthread writer(
      [&] { std::ofstream(pipe) << packed.front() << std::flush << packed.substr(1); });
  EXPECT_TRUE(whole_stream(pipe) == text + text);
}

}  // namespace
}  // namespace lockstep::test
