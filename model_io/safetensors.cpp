#include "model_io/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>
#include <string_view>

#include "core/error.h"
#include "core/integers.h"
#include "core/lfs_pointer.h"
#include "model/config/json_object.h"

namespace lockstep {
namespace {

using nlohmann::json;

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr int64_t kLengthBytes = sizeof(uint64_t);
constexpr uint64_t kMostHeaderBytes = 16 << 20;
constexpr uint64_t kMostNumber = uint64_t{1} << 60;
constexpr std::string_view kMetadata = "__metadata__";
// In the order of DType.
constexpr std::array<std::string_view, 3> kDTypeNames = {"F32", "BF16", "F16"};

std::string read_bytes(const File& file, int64_t offset, int64_t count) {
  std::string bytes(count, '\0');
  file.read_exactly(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

[[noreturn]] void refuse_damaged(const File& file, std::string_view reason) {
  refuse("{} is not a valid safetensors file: {}", file.path().string(), reason);
}

void refuse_if_shorter(const File& file, int64_t needed) {
  if (file.size() >= needed) return;
  refuse("{} is cut short: it has {} bytes but needs at least {}; copy or download it again",
         file.path().string(), file.size(), needed);
}

std::string read_header_text(const File& file) {
  refuse_lfs_pointer(file.path());
  refuse_if_shorter(file, kLengthBytes);
  const std::string start = read_bytes(file, 0, kLengthBytes);
  uint64_t length = 0;
  std::memcpy(&length, start.data(), kLengthBytes);
  if (length > kMostHeaderBytes) {
    refuse_damaged(file, fmt::format("its header would take {} bytes, and the limit is {}", length,
                                     kMostHeaderBytes));
  }
  refuse_if_shorter(file, kLengthBytes + narrow<int64_t>(length));
  return read_bytes(file, kLengthBytes, narrow<int64_t>(length));
}

std::vector<int64_t> numbers_of(const File& file, const std::string& name, const json& entry,
                                std::string_view key) {
  const auto is_size = [](const json& item) {
    return item.is_number_unsigned() && item.get<uint64_t>() <= kMostNumber;
  };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), is_size)) {
    refuse_damaged(file, fmt::format("{} has no valid {}", name, key));
  }
  return list->get<std::vector<int64_t>>();
}

DType dtype_of(const File& file, const std::string& name, const json& entry) {
  const auto dtype = entry.find("dtype");
  if (dtype == entry.end() || !dtype->is_string()) refuse_damaged(file, name + " has no dtype");
  if (*dtype == "U8" || (is_derived_table(name) && *dtype == "BOOL")) return DType::byte;
  if (*dtype == "F8_E4M3") return DType::e4m3;
  const auto* known = std::find(kDTypeNames.begin(), kDTypeNames.end(), dtype->get<std::string>());
  if (known == kDTypeNames.end()) {
    refuse(
        "{}: {} is stored as {}; only F32, BF16, F16, F8_E4M3 and bitsandbytes' 4-bit codes can be "
        "read",
        file.path().string(), name, dtype->dump());
  }
  return static_cast<DType>(known - kDTypeNames.begin());
}

// Negative if the count overflows.
int64_t bytes_of(const StoredTensor& tensor) {
  int64_t bytes = size_of(tensor.dtype);
  for (const int64_t extent : tensor.shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes)) return -1;
  }
  return bytes;
}

StoredTensor parse_entry(const File& file, const std::string& name, const json& entry,
                         int64_t data_start) {
  StoredTensor tensor{dtype_of(file, name, entry), numbers_of(file, name, entry, "shape")};
  const std::vector<int64_t> offsets = numbers_of(file, name, entry, "data_offsets");
  if (offsets.size() != 2 || offsets[1] < offsets[0] ||
      offsets[1] - offsets[0] != bytes_of(tensor)) {
    refuse_damaged(file, fmt::format("the data_offsets of {} do not fit its shape", name));
  }
  tensor.start = data_start + offsets[0];
  return tensor;
}

void check_coverage(const File& file, const SafetensorsHeader& header, int64_t data_start) {
  std::multimap<std::pair<int64_t, int64_t>, std::string_view> extents;
  for (const auto& [name, tensor] : header.tensors) {
    extents.emplace(std::pair(tensor.start, tensor.start + bytes_of(tensor)), name);
  }
  int64_t end = data_start;
  for (const auto& [extent, name] : extents) {
    if (extent.first < end) refuse_damaged(file, fmt::format("{} overlaps another tensor", name));
    if (extent.first > end) refuse_damaged(file, fmt::format("there is a gap before {}", name));
    end = extent.second;
  }
  refuse_if_shorter(file, end);
  if (file.size() > end) {
    refuse_damaged(file, fmt::format("{} bytes follow its last tensor", file.size() - end));
  }
}

}  // namespace

bool is_derived_table(std::string_view name) {
  return name.ends_with("rotary_emb.inv_freq") || name.ends_with(".attn.bias") ||
         name.ends_with(".attn.masked_bias");
}

SafetensorsHeader read_safetensors_header(const File& file) {
  const std::string text = read_header_text(file);
  const int64_t data_start = kLengthBytes + std::ssize(text);
  const json entries = parse_json_object(text, file.path());
  SafetensorsHeader header;
  for (const auto& [name, entry] : entries.items()) {
    if (name == kMetadata) {
      header.written_by_lockstep = entry.contains("writer") && entry["writer"] == "lockstep";
    } else {
      header.tensors[name] = parse_entry(file, name, entry, data_start);
    }
  }
  check_coverage(file, header, data_start);
  return header;
}

std::string safetensors_header(std::span<const Parameter> parameters,
                               std::span<const DType> dtypes) {
  // transformers 4 loads no file without the format.
  json entries = {{kMetadata, {{"format", "pt"}, {"writer", "lockstep"}}}};
  int64_t offset = 0;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Parameter& parameter = parameters[i];
    const DType dtype = dtypes[i];
    const int64_t end = offset + parameter.size() * size_of(dtype);
    entries[parameter.name] = {
        {"dtype", dtype == DType::byte ? "U8" : kDTypeNames.at(static_cast<size_t>(dtype))},
        {"shape", parameter.shape},
        {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = entries.dump();
  // Keeps the values aligned for readers that map the file.
  text.resize(round_up(std::ssize(text), kLengthBytes), ' ');
  const auto length = std::bit_cast<std::array<char, kLengthBytes>>(uint64_t{text.size()});
  return std::string(length.begin(), length.end()) + text;
}

WeightMap read_weights_index(const std::filesystem::path& file) {
  const json index = read_json_object(file);
  const auto entries = index.find("weight_map");
  if (entries == index.end() || !entries->is_object() || entries->empty()) {
    refuse("{} has no weight_map", file.string());
  }
  WeightMap weight_map;
  for (const auto& [name, shard] : entries->items()) {
    if (!shard.is_string() || shard.get<std::string>().find('/') != std::string::npos) {
      refuse("{}: {} is mapped to {:.200}, which is not the name of a file in the same folder",
             file.string(), name, shard.dump());
    }
    weight_map[name] = shard.get<std::string>();
  }
  return weight_map;
}

std::string weights_index_text(const WeightMap& weight_map, int64_t total_bytes) {
  const json index = {{"metadata", {{"total_size", total_bytes}}}, {"weight_map", weight_map}};
  return index.dump(2) + '\n';
}

}  // namespace lockstep
