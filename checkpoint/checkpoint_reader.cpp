#include "checkpoint/checkpoint_reader.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "checkpoint/encoding.h"
#include "checkpoint/shard_file.h"
#include "core/integers.h"
#include "kernels/nf4.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// A manifest from elsewhere may carry a right checksum over wrong numbers.
bool lies_within(const ShardPart& part, const Shard& shard) {
  constexpr int64_t kLimit = int64_t{1} << 56;
  const auto sane = [](int64_t value) { return value >= 0 && value < kLimit; };
  const auto [column, columns] = part.columns;
  if (columns != 0 && (!sane(column) || !sane(columns) || part.shape.size() != 2 ||
                       column + columns > part.shape[1])) {
    return false;
  }
  if (part.encoding == Encoding::nf4 &&
      (part.count % kNf4BlockSize != 0 || shard.block_elements % kNf4BlockSize != 0)) {
    return false;
  }
  return sane(part.first) && sane(part.count) && sane(part.offset) && sane(shard.block_elements) &&
         shard.block_elements > 0 &&
         part.offset + encoded_bytes(part.encoding, part.count) <= shard.bytes &&
         std::ssize(part.checksums) == ceil_div(part.count, shard.block_elements);
}

}  // namespace

CheckpointReader::CheckpointReader(fs::path folder, std::function<void()> on_block)
    : folder_(std::move(folder)),
      on_block_(std::move(on_block)),
      manifest_(read_manifest(folder_)) {
  const auto require_inside = [&](const std::string& name) {
    if (fs::path(name).has_parent_path())
      throw DamagedCheckpoint(folder_, "{} lies outside it", name);
  };
  for (const auto& [name, sum] : manifest_.token_checksums) require_inside(name);
  for (const Shard& shard : manifest_.shards) {
    require_inside(shard.file);
    for (const ShardPart& part : shard.parts) {
      if (!lies_within(part, shard)) {
        throw DamagedCheckpoint(folder_, "{} cannot hold {}", shard.file, part.tensor);
      }
      parts_[{part.state, part.tensor}][part.columns][part.first + part.count] = {&shard, &part};
    }
  }
}

TokenFacts CheckpointReader::tokens() const {
  TokenFacts tokens = manifest_.tokens;
  for (const auto& [name, sum] : manifest_.token_checksums) {
    tokens.origin = folder_ / kTokenizerFolder;
    const fs::path file = *tokens.origin / name;
    if (fs::is_regular_file(file)) tokens.files[name] = read_file(file, kMostTokenizerFileBytes);
    if (checksum(tokens.files[name]) != sum) {
      throw DamagedCheckpoint(folder_, "{}/{} is missing or does not match its checksum",
                              kTokenizerFolder, name);
    }
  }
  return tokens;
}

void CheckpointReader::read(const Parameter& parameter, int64_t first, std::span<float> values) {
  const auto tensor = parts_.find({state_, parameter.name});
  if (tensor == parts_.end()) refuse("{} has no tensor {}", folder_.string(), parameter.name);
  const std::map<Columns, Strip>& strips = tensor->second;
  const auto& shape = strips.begin()->second.begin()->second.part->shape;
  if (shape != parameter.shape) {
    refuse("{} has {} in the shape {}, not {}", folder_.string(), parameter.name, shape,
           parameter.shape);
  }
  open_.resize(std::max(open_.size(), strips.size()));
  if (strips.begin()->first.count == 0) {
    read_strip(strips.begin()->second, first, values, open_[0]);
    return;
  }
  while (!values.empty()) {
    const int64_t row = first / shape[1];
    const int64_t column = first % shape[1];
    const auto strip = std::ranges::find_if(strips, [&](const auto& each) {
      return column >= each.first.first && column < each.first.first + each.first.count;
    });
    if (strip == strips.end()) {
      throw DamagedCheckpoint(folder_, "it lacks a part of {}", parameter.name);
    }
    const Columns& columns = strip->first;
    const int64_t within = column - columns.first;
    const int64_t count = std::min(columns.count - within, std::ssize(values));
    read_strip(strip->second, row * columns.count + within, values.first(count),
               open_[std::distance(strips.begin(), strip)]);
    values = values.subspan(count);
    first += count;
  }
}

void CheckpointReader::read_strip(const Strip& strip, int64_t first, std::span<float> values,
                                  OpenBlock& open) const {
  while (!values.empty()) {
    const auto holder = strip.upper_bound(first);
    if (holder == strip.end() || holder->second.part->first > first) {
      throw DamagedCheckpoint(folder_, "it lacks a part of {}", strip.begin()->second.part->tensor);
    }
    const int64_t within = first - holder->second.part->first;
    const int64_t block_elements = holder->second.shard->block_elements;
    const auto rest =
        block(holder->second, within / block_elements, open).subspan(within % block_elements);
    const int64_t count = std::min(std::ssize(rest), std::ssize(values));
    std::copy_n(rest.begin(), count, values.begin());
    values = values.subspan(count);
    first += count;
  }
}

void CheckpointReader::verify_sizes() const {
  for (const Shard& shard : manifest_.shards) verify_size(shard);
  for (const auto& [name, sum] : manifest_.token_checksums) {
    if (fs::is_regular_file(folder_ / kTokenizerFolder / name)) continue;
    throw DamagedCheckpoint(folder_, "{}/{} is missing", kTokenizerFolder, name);
  }
}

void CheckpointReader::verify_frames(int first, int stride) const {
  for (size_t index = first; index < manifest_.shards.size(); index += stride) {
    const Shard& shard = manifest_.shards[index];
    std::string found;
    OpenBlock open;
    with_file(shard, open, [&](const File& file) { found = frame_checksum(file, shard); });
    if (found != shard.frame_checksum) {
      throw DamagedCheckpoint(folder_, "the HDF5 records of {} do not match their checksum",
                              shard.file);
    }
  }
}

void CheckpointReader::verify_values(const std::string& state) const {
  OpenBlock open;
  for (const Shard& shard : manifest_.shards) {
    for (const ShardPart& part : shard.parts) {
      if (part.state != state) continue;
      for (int64_t index = 0; index < std::ssize(part.checksums); ++index) {
        block({&shard, &part}, index, open);
      }
    }
  }
}

void CheckpointReader::verify_size(const Shard& shard) const {
  const fs::path path = folder_ / shard.file;
  if (!fs::is_regular_file(path)) throw DamagedCheckpoint(folder_, "{} is missing", shard.file);
  if (const auto bytes = fs::file_size(path); std::cmp_not_equal(bytes, shard.bytes)) {
    throw DamagedCheckpoint(folder_, "{} has {} bytes, not {}", shard.file, bytes, shard.bytes);
  }
}

void CheckpointReader::with_file(const Shard& shard, OpenBlock& open,
                                 const std::function<void(const File&)>& reading) const {
  // A file that we may not open is not damaged, and is no reason to train its steps again.
  if (!open.file || open.file->path().filename() != shard.file) {
    verify_size(shard);
    open.file = File::open(folder_ / shard.file);
  }
  try {
    reading(*open.file);
  } catch (const Error& error) {
    throw DamagedCheckpoint(folder_, "{}", error.what());
  }
}

std::span<const float> CheckpointReader::block(const Location& location, int64_t index,
                                               OpenBlock& open) const {
  const Shard& shard = *location.shard;
  const ShardPart& part = *location.part;
  if (open.at == std::pair(&part, index)) return open.values;
  open.at = {};
  if (on_block_) on_block_();
  const int64_t start = index * shard.block_elements;
  open.values.resize(std::min(shard.block_elements, part.count - start));
  const bool plain = part.encoding == Encoding::fp32;
  std::vector<std::byte> packed(plain ? 0 : encoded_bytes(part.encoding, std::ssize(open.values)));
  const std::span<std::byte> bytes =
      plain ? std::as_writable_bytes(std::span(open.values)) : packed;
  with_file(shard, open, [&](const File& file) {
    file.read_exactly(part.offset + encoded_bytes(part.encoding, start), bytes);
  });
  if (checksum(bytes) != part.checksums[index]) {
    throw DamagedCheckpoint(folder_, "{}/{} in {} does not match its checksum", part.state,
                            part.tensor, shard.file);
  }
  if (!plain) decode(part.encoding, packed, open.values);
  open.at = {&part, index};
  return open.values;
}

}  // namespace lockstep
