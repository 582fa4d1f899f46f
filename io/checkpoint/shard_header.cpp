#include "io/checkpoint/shard_header.hpp"

#include <fmt/core.h>
#include <hdf5.h>

#include <algorithm>

#include "io/system/hdf5.hpp"

namespace lockstep {
namespace {

using hdf5::check;
using hdf5::Handle;

template <class Action>
auto with_hdf5(const char* verb, const Path& path, const Action& action) {
  H5Eset_auto2(H5E_DEFAULT, nullptr,
               nullptr);  // Where the library is thread-safe, it is per thread.
  try {
    return action();
  } catch (const hdf5::Failure& failure) {
    throw Error(fmt::format("cannot {} {}: {}", verb, path.string(), failure.what()));
  }
}

Handle access_properties(Index alignment) {
  Handle properties(H5Pcreate(H5P_FILE_ACCESS));
  check(H5Pset_fapl_sec2(properties));
  // Every HDF5 since 1.8 reads this layout, and it has no mark of being open that a kill could
  // leave.
  check(H5Pset_libver_bounds(properties, H5F_LIBVER_V18, H5F_LIBVER_V18));
  check(H5Pset_alignment(properties, 1, alignment));
  check(H5Pset_sieve_buf_size(properties, 0));
  // The cache counts entries by their size in the file, and they take many times that in memory.
  H5AC_cache_config_t cache{};
  cache.version = H5AC__CURR_CACHE_CONFIG_VERSION;
  check(H5Pget_mdc_config(properties, &cache));
  cache.set_initial_size = true;
  cache.initial_size = cache.min_size = cache.max_size = std::size_t{1} << 18;
  check(H5Pset_mdc_config(properties, &cache));
  return properties;
}

Handle open_file(const Path& path, unsigned mode) {
  return Handle(H5Fopen(path.c_str(), mode, access_properties(block_bytes)));
}

Handle make_group(hid_t file, const char* name) {
  return Handle(H5Gcreate2(file, name, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
}

Handle row_of(hsize_t count) { return Handle(H5Screate_simple(1, &count, nullptr)); }
Handle scalar() { return Handle(H5Screate(H5S_SCALAR)); }

void add_attribute(hid_t owner, const char* name, hid_t type, hid_t space, const void* values) {
  const Handle attribute(H5Acreate2(owner, name, type, space, H5P_DEFAULT, H5P_DEFAULT));
  check(H5Awrite(attribute, type, values));
}

std::string dataset_name(const Manifest& manifest, std::size_t state, const StoredPiece& piece) {
  return fmt::format("{}/{}", manifest.states[state].name, manifest.tensors[piece.tensor].name);
}

Handle open_dataset(hid_t file, const std::string& name) {
  return Handle(H5Dopen2(file, name.c_str(), H5P_DEFAULT));
}

/// Calls `visit(dataset, piece, state)` in the order of the file.
template <class Visit>
void for_each_dataset(hid_t file, const StoredShard& shard, const Manifest& manifest,
                      const Visit& visit) {
  for (std::size_t state = 0; state < manifest.states.size(); ++state) {
    for (std::size_t piece = 0; piece < shard.pieces.size(); ++piece) {
      if (!manifest.holds(shard.pieces[piece].tensor, state)) continue;
      visit(open_dataset(file, dataset_name(manifest, state, shard.pieces[piece])), piece, state);
    }
  }
}

/// HDF5 describes bf16 as the upper half of an fp32 number, so any reader converts it.
Handle number_type(StateType stored) {
  Handle type(H5Tcopy(stored == StateType::codes ? H5T_STD_U8LE : H5T_IEEE_F32LE));
  if (stored != StateType::bf16) return type;
  check(H5Tset_fields(type, 15, 7, 8, 0, 7));
  check(H5Tset_precision(type, 16));
  check(H5Tset_size(type, 2));
  return type;
}

void describe_pieces(hid_t file, const StoredShard& shard, const Manifest& manifest) {
  const Handle properties(H5Pcreate(H5P_DATASET_CREATE));
  check(H5Pset_alloc_time(properties, H5D_ALLOC_TIME_LATE));
  check(H5Pset_fill_time(properties, H5D_FILL_TIME_NEVER));
  for (std::size_t state = 0; state < manifest.states.size(); ++state) {
    const State& kind = manifest.states[state];
    make_group(file, kind.name.c_str());
    const Handle type = number_type(kind.type);
    for (const StoredPiece& piece : shard.pieces) {
      if (!manifest.holds(piece.tensor, state)) continue;
      const TensorSpec& tensor = manifest.tensors[piece.tensor];
      const Handle dataset(H5Dcreate2(file, dataset_name(manifest, state, piece).c_str(), type,
                                      row_of(kind.numbers_of(piece.count)), H5P_DEFAULT, properties,
                                      H5P_DEFAULT));
      add_attribute(dataset, "offset", H5T_NATIVE_INT64, scalar(), &piece.first);
      add_attribute(dataset, "shape", H5T_NATIVE_INT64, row_of(tensor.shape.size()),
                    tensor.shape.data());
      add_attribute(dataset, "checksum", H5T_NATIVE_UINT64, scalar(), &piece.checksums[state]);
    }
  }
}

void store_small_files(hid_t file, const SmallFiles& files) {
  const Handle group = make_group(file, "files");
  for (const auto& [name, contents] : files) {
    const Handle dataset(H5Dcreate2(group, name.c_str(), H5T_NATIVE_UINT8, row_of(contents.size()),
                                    H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
    check(H5Dwrite(dataset, H5T_NATIVE_UINT8, H5S_ALL, H5S_ALL, H5P_DEFAULT, contents.data()));
  }
}

/// HDF5 gives a dataset its place at its first write.
void allocate(hid_t dataset) {
  const Handle space(H5Dget_space(dataset));
  const hsize_t first = 0;
  const float zero = 0;
  check(H5Sselect_elements(space, H5S_SELECT_SET, 1, &first));
  check(H5Dwrite(dataset, H5T_NATIVE_FLOAT, scalar(), space, H5P_DEFAULT, &zero));
}

Index padded_bytes(const State& state, const StoredPiece& piece) {
  return round_up(state.bytes_of(piece.count), block_bytes);
}

Index place_of(hid_t dataset, const State& state, const StoredPiece& piece,
               const StoredShard& shard) {
  const auto place = static_cast<Index>(H5Dget_offset(dataset));
  if (place < shard.header_bytes || place % block_bytes != 0 ||
      place + padded_bytes(state, piece) > shard.bytes ||
      static_cast<Index>(H5Dget_storage_size(dataset)) != state.bytes_of(piece.count)) {
    throw hdf5::Failure("a dataset does not lie where the format puts it");
  }
  return place;
}

/// Opened anew, the file has no free space that HDF5 knows of, so values go after the header. Each
/// dataset leaves a gap, and HDF5 tries all that it knows for the next, so it is opened again and
/// again.
Places allocate_datasets(const Path& path, const StoredShard& shard, const Manifest& manifest) {
  constexpr std::size_t most_gaps = 64;
  Places places(manifest.states.size(), std::vector<Index>(shard.pieces.size()));
  for (std::size_t state = 0; state < manifest.states.size(); ++state) {
    for (std::size_t first = 0; first < shard.pieces.size(); first += most_gaps) {
      Handle file = open_file(path, H5F_ACC_RDWR);
      for (std::size_t number = first; number < std::min(first + most_gaps, shard.pieces.size());
           ++number) {
        const StoredPiece& piece = shard.pieces[number];
        if (!manifest.holds(piece.tensor, state)) continue;
        const Handle dataset = open_dataset(file, dataset_name(manifest, state, piece));
        allocate(dataset);
        places[state][number] = place_of(dataset, manifest.states[state], piece, shard);
      }
      file.close();
    }
  }
  return places;
}

}  // namespace

Places lay_out_shard(const Path& path, StoredShard& shard, const Manifest& manifest, Index step,
                     const SmallFiles& files) {
  return with_hdf5("write", path, [&] {
    Handle header(H5Fcreate(path.c_str(), H5F_ACC_EXCL, H5P_DEFAULT, access_properties(1)));
    const Index version = manifest.version();
    add_attribute(header, "format_version", H5T_NATIVE_INT64, scalar(), &version);
    add_attribute(header, "step", H5T_NATIVE_INT64, scalar(), &step);
    describe_pieces(header, shard, manifest);
    store_small_files(header, files);
    header.close();

    const File plain = File::update(path);
    shard.bytes = shard.header_bytes = round_up(plain.size(), block_bytes);
    for (const StoredPiece& piece : shard.pieces) {
      for (std::size_t state = 0; state < manifest.states.size(); ++state) {
        if (manifest.holds(piece.tensor, state))
          shard.bytes += padded_bytes(manifest.states[state], piece);
      }
    }
    Places places = allocate_datasets(path, shard, manifest);
    // HDF5 has written a zero to each dataset. Without those the room is claimed in one stretch.
    plain.resize(shard.header_bytes);
    plain.reserve(shard.bytes);
    return places;
  });
}

void record_checksums(const Path& path, const StoredShard& shard, const Manifest& manifest) {
  with_hdf5("write", path, [&] {
    Handle file = open_file(path, H5F_ACC_RDWR);
    for_each_dataset(file, shard, manifest, [&](hid_t dataset, auto piece, auto state) {
      const Handle attribute(H5Aopen(dataset, "checksum", H5P_DEFAULT));
      check(H5Awrite(attribute, H5T_NATIVE_UINT64, &shard.pieces[piece].checksums[state]));
    });
    file.close();
  });
}

std::uint64_t checksum_of_header(const File& file, const StoredShard& shard) {
  std::string header(shard.header_bytes, 0);
  file.read_at(0, std::as_writable_bytes(std::span(header)));
  return checksum_of(header);
}

Places read_places(const Path& path, const StoredShard& shard, const Manifest& manifest) {
  return with_hdf5("read", path, [&] {
    Places places(manifest.states.size(), std::vector<Index>(shard.pieces.size()));
    for_each_dataset(open_file(path, H5F_ACC_RDONLY), shard, manifest,
                     [&](hid_t dataset, auto piece, auto state) {
                       places[state][piece] =
                           place_of(dataset, manifest.states[state], shard.pieces[piece], shard);
                     });
    return places;
  });
}

SmallFiles read_small_files(const Path& path) {
  return with_hdf5("read", path, [&] {
    const Handle file = open_file(path, H5F_ACC_RDONLY);
    const Handle group(H5Gopen2(file, "files", H5P_DEFAULT));
    H5G_info_t contents{};
    check(H5Gget_info(group, &contents));
    SmallFiles files;
    for (hsize_t number = 0; number < contents.nlinks; ++number) {
      std::array<char, 256> name{};
      check(H5Lget_name_by_idx(group, ".", H5_INDEX_NAME, H5_ITER_INC, number, name.data(),
                               name.size(), H5P_DEFAULT));
      const Handle dataset(H5Dopen2(group, name.data(), H5P_DEFAULT));
      std::string& bytes = files[name.data()];
      bytes.resize(check(H5Sget_simple_extent_npoints(Handle(H5Dget_space(dataset)))));
      check(H5Dread(dataset, H5T_NATIVE_UINT8, H5S_ALL, H5S_ALL, H5P_DEFAULT, bytes.data()));
    }
    return files;
  });
}

}  // namespace lockstep
