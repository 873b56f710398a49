#include "kernels/cpu/library_matmul.h"

#include <omp.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <map>
#include <oneapi/dnnl/dnnl.hpp>
#include <tuple>
#include <vector>

#include "core/error.h"

namespace lockstep::cpu {
namespace {

constexpr int64_t kTileSide = 256;
constexpr int64_t kTileDepth = 512;
constexpr int64_t kOperandFloats = kTileSide * kTileDepth;
constexpr int64_t kTileFloats = 2 * kOperandFloats + kTileSide * kTileSide;

// oneDNN spreads its work over as many threads as OpenMP would give it.
class OneThread {
 public:
  OneThread() { omp_set_num_threads(1); }
  ~OneThread() { omp_set_num_threads(before_); }
  OneThread(const OneThread&) = delete;
  OneThread& operator=(const OneThread&) = delete;

 private:
  int before_ = omp_get_max_threads();
};

// sums += op(a) op(b), on contiguous tiles.
struct TileShape {
  DType dtype;
  bool transpose_a;
  bool transpose_b;
  int64_t rows;
  int64_t cols;
  int64_t depth;

  bool operator<(const TileShape& other) const { return key() < other.key(); }
  std::tuple<DType, bool, bool, int64_t, int64_t, int64_t> key() const {
    return {dtype, transpose_a, transpose_b, rows, cols, depth};
  }
};

struct Primitive {
  dnnl::matmul::primitive_desc description;
  dnnl::matmul matmul;
};

dnnl::memory::desc matrix(int64_t rows, int64_t cols, DType dtype, bool transposed) {
  using Memory = dnnl::memory;
  return {{rows, cols},
          dtype == DType::bf16 ? Memory::data_type::bf16 : Memory::data_type::f32,
          transposed ? Memory::format_tag::ba : Memory::format_tag::ab};
}

Primitive make_primitive(const dnnl::engine& engine, const TileShape& shape) {
  const auto a = matrix(shape.rows, shape.depth, shape.dtype, shape.transpose_a);
  const auto b = matrix(shape.depth, shape.cols, shape.dtype, shape.transpose_b);
  const auto sums = matrix(shape.rows, shape.cols, DType::fp32, false);
  dnnl::post_ops add_to_sums;
  add_to_sums.append_sum();
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(add_to_sums);
  // With the library's own scratchpad, threads could not share a primitive.
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
#if DNNL_VERSION_MAJOR >= 3
  const dnnl::matmul::primitive_desc description(engine, a, b, sums, attributes);
#else
  const dnnl::matmul::primitive_desc description({a, b, sums}, attributes, engine);
#endif
  return {description, dnnl::matmul(description)};
}

int64_t depth_of(const Matmul& args) { return args.a.size() / args.out.rows; }

// A contiguous, aligned copy, so that the library's choices cannot depend on strides or addresses.
void copy_operand(const Simd& simd, const View& from, const View& padded) {
  if (padded.size() > from.size()) std::memset(padded.data, 0, padded.bytes());
  const View to = block_of(padded, {0, from.rows}, {0, from.cols});
  if (from.dtype != to.dtype) return simd.flat.convert(from, {}, to);
  for (int64_t row = 0; row < from.rows; ++row) {
    const View part = whole_row(from, row);
    std::memcpy(whole_row(to, row).data, part.data, part.bytes());
  }
}

View operand_tile(void* memory, DType dtype, bool rows_are_depth, int64_t across, int64_t depth) {
  return rows_are_depth ? View{memory, dtype, depth, across, across}
                        : View{memory, dtype, across, depth, depth};
}

}  // namespace

class LibraryMatmul::Primitives {
 public:
  // Readies the whole and the last tiles of a product. Returns the floats of scratchpad they need.
  int64_t prepare(const TileShape& whole) {
    const OneThread one_thread;
    const auto sizes = [](int64_t size, int64_t tile) {
      return std::array{std::min(size, tile), (size - 1) % tile + 1};
    };
    size_t bytes = 0;
    for (const int64_t rows : sizes(whole.rows, kTileSide)) {
      for (const int64_t cols : sizes(whole.cols, kTileSide)) {
        for (const int64_t depth : sizes(whole.depth, kTileDepth)) {
          const TileShape tile{whole.dtype, whole.transpose_a, whole.transpose_b, rows, cols,
                               depth};
          if (!made_.contains(tile)) made_.emplace(tile, make_primitive(engine_, tile));
          bytes = std::max(bytes, made_.at(tile).description.scratchpad_desc().get_size());
        }
      }
    }
    return ceil_div(narrow<int64_t>(bytes), size_of(DType::fp32));
  }

  // A run's last tiles may take ever new shapes.
  void forget_if_many() {
    constexpr size_t kMostPrimitives = 1024;
    if (made_.size() > kMostPrimitives) made_.clear();
  }

  void multiply(const TileShape& shape, void* a, void* b, void* sums, void* scratchpad) const {
    const OneThread one_thread;
    const auto& [description, matmul] = made_.at(shape);
    dnnl::stream stream(engine_);
    matmul.execute(stream,
                   {{DNNL_ARG_SRC, {description.src_desc(), engine_, a}},
                    {DNNL_ARG_WEIGHTS, {description.weights_desc(), engine_, b}},
                    {DNNL_ARG_DST, {description.dst_desc(), engine_, sums}},
                    {DNNL_ARG_SCRATCHPAD, {description.scratchpad_desc(), engine_, scratchpad}}});
    stream.wait();
  }

 private:
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  std::map<TileShape, Primitive> made_;
};

LibraryMatmul::LibraryMatmul(const Simd& simd, Workers& workers)
    : simd_(simd), workers_(workers), primitives_(std::make_unique<Primitives>()) {}

LibraryMatmul::~LibraryMatmul() = default;

void LibraryMatmul::run(std::span<const Matmul> products, int64_t multiple) {
  struct Tile {
    const Matmul* product;
    Range rows;
    Range cols;
  };
  std::vector<Tile> tiles;
  int64_t scratchpad = 0;
  primitives_->forget_if_many();
  for (const Matmul& args : products) {
    const Range rows{0, args.out.rows};
    const Range cols{0, args.out.cols};
    const TileShape whole{compute_type(args), args.transpose_a,
                          args.transpose_b,   round_up(rows.end, multiple),
                          cols.end,           round_up(depth_of(args), multiple)};
    scratchpad = std::max(scratchpad, primitives_->prepare(whole));
    for (int64_t col = 0; col < cols.end; col += kTileSide) {
      for (int64_t row = 0; row < rows.end; row += kTileSide) {
        tiles.push_back({&args, rows.piece(row, kTileSide), cols.piece(col, kTileSide)});
      }
    }
  }
  std::atomic<const Matmul*> failed = nullptr;
  workers_.run(std::ssize(tiles), kTileFloats + scratchpad, [&](int64_t index, float* scratch) {
    const auto& [product, rows, cols] = tiles[index];
    try {
      run_tile(*product, rows, cols, multiple, scratch);
    } catch (const std::exception&) {
      failed = product;
    }
  });
  if (const Matmul* args = failed) {
    fail("oneDNN failed on a {}x{} matmul over {}", args->out.rows, args->out.cols,
         depth_of(*args));
  }
}

DType LibraryMatmul::compute_type(const Matmul& args) const {
  return simd_.is_native(args.a.dtype) ? args.a.dtype : DType::fp32;
}

void LibraryMatmul::run_tile(const Matmul& args, Range rows, Range cols, int64_t multiple,
                             float* scratch) const {
  const DType dtype = compute_type(args);
  float* a = scratch;
  float* b = a + kOperandFloats;
  const View sums =
      float_view(b + kOperandFloats, round_up(rows.size(), multiple), cols.size(), cols.size());
  const View out = block_of(args.out, rows, cols);
  if (args.write == Write::accumulate) {
    copy_operand(simd_, out, sums);
  } else {
    std::memset(sums.data, 0, sums.bytes());
  }
  const Range whole_depth{0, depth_of(args)};
  for (int64_t first = 0; first < whole_depth.end; first += kTileDepth) {
    const Range depth = whole_depth.piece(first, kTileDepth);
    const TileShape tile{dtype,     args.transpose_a, args.transpose_b,
                         sums.rows, sums.cols,        round_up(depth.size(), multiple)};
    copy_operand(simd_, operand_block(args.a, args.transpose_a, rows, depth),
                 operand_tile(a, dtype, args.transpose_a, tile.rows, tile.depth));
    copy_operand(simd_, operand_block(args.b, !args.transpose_b, cols, depth),
                 operand_tile(b, dtype, !args.transpose_b, tile.cols, tile.depth));
    primitives_->multiply(tile, a, b, sums.data, scratch + kTileFloats);
  }
  simd_.flat.convert(block_of(sums, {0, out.rows}, {0, out.cols}),
                     args.bias ? block_of(args.bias, {0, 1}, cols) : View{}, out);
}

}  // namespace lockstep::cpu
