#include "model_io/bitsandbytes.h"

#include <numeric>

#include "tests/hub/hub_fixture.h"

namespace lockstep::testing {
namespace {

// The up projection's 228 elements lie in blocks of 32, whose scales lie in blocks of 3.
class FourBitFolder : public Hub {
 protected:
  void write(const json& changes = json::object(), const std::string& left_out = "") {
    write_waves(model);
    change_config({{"quantization_config", nf4_config_json("bfloat16")}});
    const RawFile wide = raw();
    RawFile file = wide;
    file.data.clear();
    for (const auto& [name, entry] : wide.header.items()) {
      if (!entry.contains("shape") || name == up.name) continue;
      file.append(name, entry["shape"], wide.values(name));
    }
    const auto add_bytes = [&](const std::string& suffix, const std::string& bytes) {
      if (!suffix.empty() && suffix == left_out) return;
      file.append(up.name + suffix, {bytes.size()}, bytes);
      file.header[up.name + suffix]["dtype"] = "U8";
    };
    const auto add_counting = [&](const std::string& suffix, int count, float first) {
      std::vector<float> values(count);
      std::iota(values.begin(), values.end(), first);
      file.append(up.name + suffix, {count},
                  std::string(reinterpret_cast<const char*>(values.data()), 4 * values.size()));
    };
    std::string codes(114, '\0');
    std::iota(codes.begin(), codes.end(), 'A');
    add_bytes("", codes);
    add_bytes(".absmax", codes.substr(0, 8));
    add_counting(".quant_map", 16, -8);
    add_counting(".nested_quant_map", 256, 0);
    add_counting(".nested_absmax", 3, 2);
    json state = {
        {"shape", up.shape}, {"blocksize", 32}, {"nested_blocksize", 3}, {"nested_offset", 0.5}};
    state.update(changes);
    add_bytes(".quant_state.bitsandbytes__fp4", state.dump());
    store(file.bytes());
  }

  const Parameter up{.name = "model.layers.1.mlp.up_proj.weight", .shape = {19, 12}};
};

TEST_F(FourBitFolder, DoublyQuantizedScalesMultiplyTheFoldersOwnLevels) {
  write();
  std::vector<float> values(up.size() - 40);
  open_model_weights(model)->read(up, 37, values);
  for (int i = 37; i < up.size() - 3; ++i) {
    const int pair = 'A' + i / 2;
    const int scale = ('A' + i / 32) * (2 + i / 96);
    ASSERT_EQ(values[i - 37], ((i % 2 == 0 ? pair / 16 : pair % 16) - 8) * (scale + 0.5)) << i;
  }
}

TEST_F(FourBitFolder, AStateThatDoesNotFitIsRefused) {
  write({{"blocksize", 0}});
  expect_unreadable({up.name, "0 in its blocksize"});
  write({{"shape", {19, 13}}});
  expect_unreadable({up.name, "codes that do not fit"});
  write(json::object(), ".absmax");
  expect_unreadable({up.name, "no absmax of 8 values"});
  write(json::object(), ".quant_state.bitsandbytes__fp4");
  expect_unreadable({up.name, "no quant_state"});
}

TEST_F(FourBitFolder, OnlyAFolderWithAllItsBlocksInNf4IsHeldSoByDefault) {
  write();
  for (const auto& [change, expected] :
       {std::pair{R"({"llm_int8_skip_modules": ["lm_head"]})", true},
        {R"({"llm_int8_skip_modules": ["lm_head", "model.layers.1.mlp"]})", false},
        {R"({"bnb_4bit_quant_type": "fp4"})", false}}) {
    json quantization = nf4_config_json("bfloat16");
    quantization.update(json::parse(change));
    change_config({{"quantization_config", quantization}});
    EXPECT_EQ(is_nf4_folder(model), expected) << change;
  }
}

}  // namespace
}  // namespace lockstep::testing
