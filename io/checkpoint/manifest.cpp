#include "io/checkpoint/manifest.hpp"

#include <fmt/core.h>
#include <xxhash.h>
#ifdef LOCKSTEP_XXHASH_DISPATCHES
#include <xxh_x86dispatch.h>  // The same hashes, with the widest vectors that the processor has.
#endif

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <functional>
#include <set>

#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>
#endif

namespace lockstep {
namespace {

/// What every tensor has in version 1. This is part of the format, whatever rules there are.
States first_states() { return {{std::string(master_state)}, {"first_moment"}, {"second_moment"}}; }

constexpr std::array state_type_names{"fp32", "bf16", "codes", "scales"};

/// The manifest's first line, which holds the checksum of all the others.
std::string checksum_line(std::string_view rest) {
  return fmt::format("{{\"checksum\": \"{}\",\n", in_hex(checksum_of(rest)));
}

bool matches_checksum(std::string_view text) {
  return text.starts_with(checksum_line(text.substr(text.find('\n') + 1)));
}

std::string version_line(Index version) { return fmt::format("\"format_version\": {},", version); }

/// Whether damage has changed the number of the version alone.
bool only_seems_newer(const std::string& text, Index version) {
  const std::size_t at = text.find(version_line(version));
  for (Index known = 1; at != std::string::npos && known <= checkpoint_version; ++known) {
    if (matches_checksum(
            std::string(text).replace(at, version_line(version).size(), version_line(known))))
      return true;
  }
  return false;
}

void require(bool holds, const std::string& problem) {
  if (!holds) throw InputError(problem);
}

std::uint64_t from_hex(const std::string& text) {
  std::uint64_t value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value, 16);
  require(in_hex(value) == text, "a checksum is not 16 hexadecimal digits");
  return value;
}

DType dtype_named(const std::string& name) {
  for (const DType dtype : {DType::fp32, DType::bf16, DType::fp16}) {
    if (name == name_of(dtype)) return dtype;
  }
  throw InputError("unknown type " + name);
}

RunningLevel read_level(const Json& fields) {
  const RunningLevel level{whole_number(fields.at("steps")), fields.at("mean"),
                           fields.at("deviation")};
  require(level.steps >= 0 && level.mean >= 0 && level.deviation >= 0, "a level is negative");
  return level;
}

nlohmann::ordered_json level_as_json(const RunningLevel& level) {
  return {{"steps", level.steps}, {"mean", level.mean}, {"deviation", level.deviation}};
}

Progress read_progress(const Json& fields) {
  const Json& position = fields.at("data_position");
  Progress progress{
      whole_number(fields.at("step")), whole_number(fields.at("updates")),
      DataPosition{whole_number(position.at("epoch")), whole_number(position.at("row"))}};
  for (const Json& rows : field_of(position, "drawn")) {
    progress.data.drawn.push_back(whole_number(rows));
    require(progress.data.drawn.back() >= 0, "a count is negative");
  }
  if (const Json& scale = fields.at("loss_scale"); !scale.is_null()) {
    progress.loss_scale = {scale.at("scale"), whole_number(scale.at("steps_since_change")),
                           whole_number(scale.at("overflows"))};
    require(progress.loss_scale->scale > 0, "its loss scale is not positive");
  }
  if (const auto levels = fields.find("levels"); levels != fields.end()) {
    progress.levels = {read_level(levels->at("loss")), read_level(levels->at("grad_norm"))};
  }
  require(std::min({progress.step, progress.updates, progress.data.epoch, progress.data.row}) >= 0,
          "a count is negative");
  return progress;
}

bool is_possible(const std::vector<Index>& shape) {
  Index elements = 1;
  for (const Index extent : shape) {
    if (extent < 1 || __builtin_mul_overflow(elements, extent, &elements)) return false;
  }
  return !shape.empty() && shape.size() <= 3;
}

void require_every_element_once(const Manifest& manifest) {
  std::vector<std::reference_wrapper<const StoredPiece>> pieces;
  for (const StoredShard& shard : manifest.shards) {
    pieces.insert(pieces.end(), shard.pieces.begin(), shard.pieces.end());
  }
  std::ranges::sort(pieces, {}, &StoredPiece::first);
  std::vector<Index> covered(manifest.tensors.size());
  for (const StoredPiece& piece : pieces) {
    require(piece.tensor >= 0 && piece.tensor < std::ssize(covered) && piece.count > 0 &&
                piece.first % block_size == 0 && piece.first == covered[piece.tensor] &&
                piece.count <= manifest.tensors[piece.tensor].elements() - piece.first,
            "its pieces overlap or leave a gap");
    require(piece.checksums.size() == manifest.states.size(),
            "a piece does not have one checksum for each state");
    covered[piece.tensor] += piece.count;
  }
  for (std::size_t i = 0; i < covered.size(); ++i) {
    const TensorSpec& tensor = manifest.tensors[i];
    require(covered[i] == tensor.elements(),
            "the pieces of " + tensor.name + " do not make up its shape");
  }
}

States read_states(const Json& fields) {
  States states;
  std::set<std::string> distinct;
  for (const Json& entry : fields.at("states")) {
    const auto type = std::ranges::find(state_type_names, entry.at("type").get<std::string>());
    require(type != state_type_names.end(), "a state has an unknown type");
    states.push_back({entry.at("name"), static_cast<StateType>(type - state_type_names.begin())});
    require(distinct.insert(states.back().name).second, "it lists a state twice");
  }
  require(!states.empty() && states.front() == State{std::string(master_state)},
          "it has no master weights");
  require(states.size() < 64, "it lists too many states");
  return states;
}

std::uint64_t read_held_states(const Json& entry) {
  std::uint64_t held = 0;
  for (const Json& number : entry.at("states")) {
    require(whole_number(number) >= 0 && whole_number(number) < 64,
            "a tensor has an unknown state");
    held |= std::uint64_t{1} << whole_number(number);
  }
  require(held % 2 == 1, "a tensor has no master weights");
  return held;
}

TensorSpec read_tensor(const Json& entry) {
  TensorSpec tensor;
  entry.at("name").get_to(tensor.name);
  for (const Json& extent : entry.at("shape")) tensor.shape.push_back(whole_number(extent));
  require(is_possible(tensor.shape), "the shape of " + tensor.name + " is impossible");
  return tensor;
}

/// The fields, less the entries of `tensors` and `shards`. Those have no bound on their number, and
/// take several times the memory as JSON, so each goes to `take` as soon as it is complete.
Json parse_fields(const std::string& text,
                  const std::function<void(const std::string& list, const Json& entry)>& take) {
  using Parsed = Json::parse_event_t;
  std::string field;
  return Json::parse(text, [&](int depth, Parsed event, Json& parsed) {
    // Copying a value recurses.
    if (depth > 200) throw InputError("it is nested too deep");
    if (depth == 1 && event == Parsed::key) field = parsed;
    if (depth != 2 || event != Parsed::object_end || (field != "tensors" && field != "shards"))
      return true;
    take(field, parsed);
    return false;
  });
}

Index version_of(const std::string& text) {
  // That is where this release writes it, which saves a pass over a long text.
  for (Index known = 1; known <= checkpoint_version; ++known) {
    if (std::string_view(text).substr(text.find('\n') + 1).starts_with(version_line(known)))
      return known;
  }
  return whole_number(
      parse_fields(text, [](const std::string&, const Json&) {}).at("format_version"));
}

Manifest from_text(const std::string& text, Index version) {
  Manifest manifest;
  const Json fields = parse_fields(text, [&](const std::string& list, const Json& entry) {
    if (list == "tensors") {
      manifest.tensors.push_back(read_tensor(entry));
      if (version > 1) manifest.held_states.push_back(read_held_states(entry));
    } else {
      manifest.shards.push_back(StoredShard::from_json(entry));
    }
  });
  manifest.progress = read_progress(fields);
  for (const char* part : {"recipe", "config", "fingerprints"}) {
    manifest.identity[part] = fields.at(part).get<Json::object_t>();
  }
  manifest.build = fields.at("build");
  manifest.processor = fields.at("processor");
  manifest.export_dtype = dtype_named(fields.at("export_dtype"));
  manifest.states = version > 1 ? read_states(fields) : first_states();
  for (const std::uint64_t held : manifest.held_states)
    require(held >> manifest.states.size() == 0, "a tensor has an unknown state");
  require(!manifest.tensors.empty(), "it lists no tensor");
  require_every_element_once(manifest);
  return manifest;
}

}  // namespace

std::string in_hex(std::uint64_t value) { return fmt::format("{:016x}", value); }

std::uint64_t checksum_of(std::string_view bytes) { return XXH64(bytes.data(), bytes.size(), 0); }

std::uint64_t checksum_of(const State& state, const TensorSpec& tensor, Index first,
                          std::span<const std::byte> values) {
  const Index step = state.bytes_of(block_size);
  const bool is_master = state.name == master_state;
  std::uint64_t seed = tensor.key() + first / block_size;
  std::uint64_t sum = 0;
  for (Index at = 0; at < std::ssize(values); at += step) {
    const auto block = values.subspan(at, std::min(step, std::ssize(values) - at));
    // The weights take the digest's hash, and other states one that is several times as fast.
    sum += is_master ? XXH64(block.data(), block.size(), seed++)
                     : XXH3_64bits_withSeed(block.data(), block.size(), seed++);
  }
  return sum;
}

StoredShard StoredShard::from_json(const Json& fields) {
  StoredShard shard{fields.at("file"), whole_number(fields.at("bytes")),
                    whole_number(fields.at("header_bytes")),
                    from_hex(fields.at("header_checksum"))};
  require(Path(shard.file).filename() == shard.file, "a shard lies outside its folder");
  require(shard.header_bytes > 0 && shard.header_bytes <= shard.bytes, "a size is impossible");
  for (const Json& entry : fields.at("pieces")) {
    StoredPiece piece{whole_number(entry.at(0)), whole_number(entry.at(1)),
                      whole_number(entry.at(2))};
    piece.checksums.resize(entry.size() - 3);
    std::transform(entry.begin() + 3, entry.end(), piece.checksums.begin(), from_hex);
    shard.pieces.push_back(std::move(piece));
  }
  return shard;
}

Json StoredShard::to_json() const {
  Json entries = Json::array();
  for (const StoredPiece& piece : pieces) {
    Json& entry = entries.emplace_back(Json{piece.tensor, piece.first, piece.count});
    for (const std::uint64_t checksum : piece.checksums) entry.push_back(in_hex(checksum));
  }
  return {{"file", file},
          {"bytes", bytes},
          {"header_bytes", header_bytes},
          {"header_checksum", in_hex(header_checksum)},
          {"pieces", entries}};
}

Manifest Manifest::read(const Path& checkpoint) {
  const Path path = checkpoint / manifest_name;
  if (!exists(path)) throw Damage(path.string() + " is missing");
  const std::string text = read_bytes(path);
  Index version = 0;
  try {
    std::optional<Manifest> manifest;
    reading_json(path, [&] {
      // The version comes first, since a newer one may have another kind of checksum.
      version = version_of(text);
      require(version >= 1 && version <= checkpoint_version, "its format version is unknown");
      require(matches_checksum(text), "it does not match its checksum");
      manifest = from_text(text, version);
    });
    return std::move(manifest).value();
  } catch (const InputError& error) {
    if (version <= checkpoint_version) throw Damage(error.what());
  }
  if (only_seems_newer(text, version)) {
    throw Damage(path.string() + ": it does not match its checksum");
  }
  throw InputError(
      fmt::format("{}: expected a format version up to {}, found {}; it needs a newer Lockstep",
                  path.string(), checkpoint_version, version));
}

nlohmann::ordered_json Manifest::summary() const {
  nlohmann::ordered_json scale;
  if (progress.loss_scale) {
    scale = {{"scale", progress.loss_scale->scale},
             {"steps_since_change", progress.loss_scale->steps_since_change},
             {"overflows", progress.loss_scale->overflows}};
  }
  nlohmann::ordered_json fields{
      {"format_version", version()},
      {"step", progress.step},
      {"digest", in_hex(digest())},
      {"updates", progress.updates},
      {"data_position", {{"epoch", progress.data.epoch}, {"row", progress.data.row}}},
      {"loss_scale", scale},
      {"levels",
       {{"loss", level_as_json(progress.levels.loss)},
        {"grad_norm", level_as_json(progress.levels.gradient_norm)}}},
      {"build", build},
      {"processor", processor},
      {"export_dtype", name_of(export_dtype)}};
  if (!progress.data.drawn.empty()) fields["data_position"]["drawn"] = progress.data.drawn;
  for (const State& state : version() > 1 ? states : States{}) {
    fields["states"].push_back(
        {{"name", state.name}, {"type", state_type_names[static_cast<std::size_t>(state.type)]}});
  }
  fields.update(identity);
  return fields;
}

std::string Manifest::to_text() const {
  const nlohmann::ordered_json fields = summary();
  std::string text;
  for (const auto& [name, value] : fields.items()) {
    text += fmt::format("\"{}\": {},\n", name, value.dump());
  }
  const auto add_entry = [&](const Json& entry) {
    if (text.back() != '[') text += ',';
    text += entry.dump();
  };
  text += "\"tensors\": [";
  const bool lists_states = version() > 1;
  for (Index tensor = 0; tensor < std::ssize(tensors); ++tensor) {
    Json entry{{"name", tensors[tensor].name}, {"shape", tensors[tensor].shape}};
    for (std::size_t state = 0; lists_states && state < states.size(); ++state) {
      if (holds(tensor, state)) entry["states"].push_back(state);
    }
    add_entry(entry);
  }
  text += "],\n\"shards\": [";
  for (const StoredShard& shard : shards) add_entry(shard.to_json());
  text += "]}\n";
  text.insert(0, checksum_line(text));
  return text;
}

bool Manifest::has_state(std::string_view state) const {
  return std::ranges::find(states, state, &State::name) != states.end();
}

void Manifest::set_states(const std::function<States(const TensorSpec&)>& states_of) {
  states.clear();
  held_states.clear();
  for (const TensorSpec& tensor : tensors) {
    std::uint64_t& held = held_states.emplace_back();
    for (const State& state : states_of(tensor)) {
      if (!has_state(state.name)) states.push_back(state);
      held |= std::uint64_t{1} << number_of(state.name);
    }
  }
}

Index Manifest::version() const {
  const auto has_all = [&](std::uint64_t held) {
    return std::popcount(held) == std::ssize(states);
  };
  return states == first_states() && std::ranges::all_of(held_states, has_all) ? 1 : 2;
}

std::size_t Manifest::number_of(std::string_view state) const {
  const auto found = std::ranges::find(states, state, &State::name);
  if (found == states.end()) throw std::logic_error(fmt::format("no state is named {}", state));
  return found - states.begin();
}

std::uint64_t Manifest::digest() const {
  const std::size_t master = number_of(master_state);
  std::uint64_t sum = 0;
  for (const StoredShard& shard : shards) {
    for (const StoredPiece& piece : shard.pieces) sum += piece.checksums[master];
  }
  return sum;
}

}  // namespace lockstep
