#pragma once

#include <cstring>
#include <set>

#include "core/half.h"
#include "model/parameters.h"
#include "model_io/model_folder.h"
#include "tests/hub/model_fixture.h"

namespace lockstep::testing {

namespace fs = std::filesystem;
using nlohmann::json;
using ::testing::ElementsAre;

inline const Parameter kEmbedding{.name = "model.embed_tokens.weight", .shape = {37, 12}};

// A safetensors file taken apart without the code under test.
struct RawFile {
  json header;
  std::string data;

  explicit RawFile(const std::string& bytes) {
    uint64_t length = 0;
    std::memcpy(&length, bytes.data(), 8);
    header = json::parse(bytes.substr(8, length));
    data = bytes.substr(8 + length);
  }

  std::string bytes() const {
    const std::string text = header.dump();
    const uint64_t length = text.size();
    return std::string(reinterpret_cast<const char*>(&length), 8) + text + data;
  }

  std::string values(const std::string& name) const {
    const std::vector<size_t> offsets = header.at(name).at("data_offsets");
    return data.substr(offsets[0], offsets[1] - offsets[0]);
  }

  void append(const std::string& name, const json& shape, const std::string& fp32) {
    header[name] = {{"dtype", "F32"},
                    {"shape", shape},
                    {"data_offsets", {data.size(), data.size() + fp32.size()}}};
    data += fp32;
  }
};

class Hub : public ::testing::Test {
 protected:
  void write_tied() const {
    ModelShape shape = odd_shape();
    shape.tie_word_embeddings = true;
    write_waves(model, shape);
  }
  void change_config(const json& changes) const {
    json config = json_in(model / "config.json");
    config.update(changes);
    scratch.write("model/config.json", config.dump());
  }
  RawFile raw() const { return RawFile(contents_of(model / "model.safetensors")); }
  void store(const std::string& bytes) const { scratch.write("model/model.safetensors", bytes); }
  void expect_unreadable(std::initializer_list<std::string> parts) const {
    expect_refused([&] { open_model_weights(model); }, parts);
  }

  void expect_waves(DType dtype = DType::fp32) const {
    const auto weights = open_model_weights(model);
    for (const FlatParameter& group : flat_parameters(read_model_shape(model))) {
      for (const Parameter& parameter : group.parameters) {
        std::vector<float> values(parameter.size() - 3);
        weights->read(parameter, 2, values);
        for (int64_t i = 0; i < std::ssize(values); ++i) {
          ASSERT_EQ(values[i], rounded_to(dtype, WaveWeights().at(parameter.name, i + 2)))
              << parameter.name << " " << i;
        }
      }
    }
  }

  static std::set<std::string> names_in(const fs::path& folder) {
    std::set<std::string> names;
    for (const fs::path& path : fs::directory_iterator(folder)) names.insert(path.filename());
    return names;
  }

  ScratchFolder scratch;
  fs::path model = scratch / "model";
};

}  // namespace lockstep::testing
