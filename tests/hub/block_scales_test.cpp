#include <numeric>

#include "core/fp8.h"
#include "tests/hub/hub_fixture.h"

namespace lockstep::testing {
namespace {

class Fp8Folder : public Hub {
 protected:
  // The up projection's element i gets the code i % 100, and its block b the scale b + 1.
  void write(const json& block_size, const std::vector<int64_t>& grid, bool with_scales = true) {
    write_waves(model);
    change_config(
        {{"quantization_config", {{"quant_method", "fp8"}, {"weight_block_size", block_size}}}});
    const RawFile wide = raw();
    RawFile file = wide;
    file.data.clear();
    for (const auto& [name, entry] : wide.header.items()) {
      if (!entry.contains("shape") || name == up.name) continue;
      file.append(name, entry["shape"], wide.values(name));
    }
    std::string codes;
    for (int i = 0; i < up.size(); ++i) codes += static_cast<char>(i % 100);
    file.append(up.name, up.shape, codes);
    file.header[up.name]["dtype"] = "F8_E4M3";
    std::vector<float> scales(std::reduce(grid.begin(), grid.end(), 1, std::multiplies()));
    std::iota(scales.begin(), scales.end(), 1);
    const std::string bytes(reinterpret_cast<const char*>(scales.data()), 4 * scales.size());
    if (with_scales) file.append(up.name + "_scale_inv", grid, bytes);
    store(file.bytes());
  }

  void expect_blocks_of(int rows, int cols, int across) const {
    std::vector<float> values(up.size() - 9);
    open_model_weights(model)->read(up, 7, values);
    for (int i = 7; i < up.size() - 2; ++i) {
      const int block = i / 12 / rows * across + i % 12 / cols;
      ASSERT_EQ(values[i - 7], from_fp8(DType::e4m3, i % 100) * (block + 1)) << i;
    }
  }

  const Parameter up{.name = "model.layers.1.mlp.up_proj.weight", .shape = {19, 12}};
};

TEST_F(Fp8Folder, EachBlockIsMultipliedByItsScale) {
  write({8, 5}, {3, 3});
  expect_blocks_of(8, 5, 3);
  write(nullptr, {});
  expect_blocks_of(19, 12, 1);
}

TEST_F(Fp8Folder, ScalesThatAreMissingOrDoNotFitAreRefused) {
  write({8, 5}, {3, 3}, false);
  expect_unreadable({up.name + "_scale_inv is missing"});
  write({8, 4}, {3, 2});
  expect_unreadable({up.name, "blocks of 8x4 need [3, 3]"});
  write({8, 0}, {3, 2});
  expect_unreadable({"weight_block_size"});
  change_config({{"quantization_config", nullptr}});
  expect_unreadable({up.name, "no quantization_config"});
}

}  // namespace
}  // namespace lockstep::testing
