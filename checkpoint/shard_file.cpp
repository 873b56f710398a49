#include "checkpoint/shard_file.h"

#include <hdf5.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <map>
#include <mutex>
#include <system_error>
#include <utility>

#include "checkpoint/encoding.h"

namespace lockstep {
namespace {

static_assert(std::endian::native == std::endian::little, "values are written as they lie");

// The library's own report is a trace of its internals; errno has the cause that users can mend.
template <typename Result>
Result checked(Result result) {
  if (result < 0) throw std::system_error(errno == 0 ? EIO : errno, std::generic_category());
  return result;
}

class Handle {
 public:
  Handle(hid_t id, herr_t (*closer)(hid_t)) : id_(checked(id)), closer_(closer) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() {
    if (id_ >= 0) closer_(id_);
  }

  operator hid_t() const { return id_; }
  void close() { checked(closer_(std::exchange(id_, -1))); }

 private:
  hid_t id_;
  herr_t (*closer_)(hid_t);
};

Handle vector_space(hsize_t count) { return {H5Screate_simple(1, &count, nullptr), H5Sclose}; }

void set_attribute(hid_t dataset, const char* name, const std::vector<int64_t>& values) {
  const Handle attribute(H5Acreate2(dataset, name, H5T_STD_I64LE, vector_space(values.size()),
                                    H5P_DEFAULT, H5P_DEFAULT),
                         H5Aclose);
  checked(H5Awrite(attribute, H5T_NATIVE_INT64, values.data()));
}

void add_datasets(hid_t file, std::span<ShardPart> parts) {
  const Handle with_groups(H5Pcreate(H5P_LINK_CREATE), H5Pclose);
  checked(H5Pset_create_intermediate_group(with_groups, 1));
  const Handle reserved(H5Pcreate(H5P_DATASET_CREATE), H5Pclose);
  checked(H5Pset_layout(reserved, H5D_CONTIGUOUS));
  checked(H5Pset_alloc_time(reserved, H5D_ALLOC_TIME_EARLY));
  checked(H5Pset_fill_time(reserved, H5D_FILL_TIME_NEVER));
  checked(H5Pset_obj_track_times(reserved, false));

  for (ShardPart& part : parts) {
    const std::string name = fmt::format("{}/{}/{}", part.state, part.tensor, part.first);
    const bool plain = part.encoding == Encoding::fp32;
    Handle dataset(
        H5Dcreate2(file, name.c_str(), plain ? H5T_IEEE_F32LE : H5T_STD_U8LE,
                   vector_space(plain ? part.count : encoded_bytes(part.encoding, part.count)),
                   with_groups, reserved, H5P_DEFAULT),
        H5Dclose);
    set_attribute(dataset, "shape", part.shape);
    if (const auto [first, count] = part.columns; count != 0) {
      set_attribute(dataset, "columns", {first, count});
    }
    part.offset = checked(static_cast<int64_t>(H5Dget_offset(dataset)));
    dataset.close();
  }
}

// Makes an HDF5 file with one contiguous dataset /STATE/TENSOR/FIRST for each part, and sets the
// parts' offsets. The values are left for the caller to write there. Any thread may call it.
//
// This is the only use of the library. Reading goes by the manifest's offsets, so it never parses
// bytes that no checksum has vouched for.
void write_hdf5_frame(const std::filesystem::path& path, std::span<ShardPart> parts) {
  static std::mutex library;  // most builds of it are not thread-safe
  const std::lock_guard only_caller(library);
  // Its clean-up at exit crashes on a file whose closing failed. The call fails when repeated.
  H5dont_atexit();
  try {
    checked(H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr));
    errno = 0;
    const Handle access(H5Pcreate(H5P_FILE_ACCESS), H5Pclose);
    // The run folder's lock keeps others out, and the library's own fails on some file systems.
    checked(H5Pset_file_locking(access, false, true));
    Handle file(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access), H5Fclose);
    add_datasets(file, parts);
    file.close();
  } catch (const std::system_error& error) {
    fail("cannot write {}: {}", path.string(), error.code().message());
  }
}

}  // namespace

Shard write_shard(const std::filesystem::path& folder, Shard shard, const BlockSource& blocks) {
  write_hdf5_frame(folder / shard.file, shard.parts);
  File file = File::update(folder / shard.file);
  std::vector<std::byte> buffer;
  for (size_t index = 0; index < shard.parts.size(); ++index) {
    ShardPart& part = shard.parts[index];
    file.seek(part.offset);
    for (int64_t start = 0; start < part.count; start += shard.block_elements) {
      const auto block =
          encoded(part.encoding,
                  blocks(index, start, std::min(shard.block_elements, part.count - start)), buffer);
      part.checksums.push_back(checksum(block));
      file.write(block);
    }
  }
  file.sync();
  shard.bytes = file.size();
  shard.frame_checksum = frame_checksum(file, shard);
  return shard;
}

std::string frame_checksum(const File& file, const Shard& shard) {
  std::map<int64_t, int64_t> part_bytes = {{shard.bytes, 0}};
  for (const ShardPart& part : shard.parts) {
    part_bytes[part.offset] = encoded_bytes(part.encoding, part.count);
  }
  std::vector<std::byte> frame;
  int64_t position = 0;
  for (const auto& [offset, bytes] : part_bytes) {
    require(offset >= position, "the parts of {} overlap", file.path().string());
    frame.resize(frame.size() + (offset - position));
    file.read_exactly(position, std::span(frame).last(offset - position));
    position = offset + bytes;
  }
  return checksum(frame);
}

}  // namespace lockstep
