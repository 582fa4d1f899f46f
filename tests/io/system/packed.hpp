#pragma once

#include <zlib.h>
#include <zstd.h>

#include "tests/support/files.hpp"

/// As the programs gzip and zstd write a text, with its checksum.
namespace lockstep::test {

inline std::string gzipped(const std::string& text) {
  const Scratch scratch;
  gzFile file = gzopen((scratch / "a").c_str(), "wb1");
  gzwrite(file, text.data(), text.size());
  gzclose(file);
  return read_bytes(scratch / "a");
}

inline std::string in_zstd(const std::string& text) {
  const std::shared_ptr<ZSTD_CCtx> state(ZSTD_createCCtx(), ZSTD_freeCCtx);
  ZSTD_CCtx_setParameter(state.get(), ZSTD_c_checksumFlag, 1);
  std::string packed(ZSTD_compressBound(text.size()), 0);
  packed.resize(
      ZSTD_compress2(state.get(), packed.data(), packed.size(), text.data(), text.size()));
  return packed;
}

}  // namespace lockstep::test
