// Gives ctypes a way to MindSpore's converter of formats. The declarations repeat the few that are needed of the
// wheel's ms_device_shape_transfer.h, which includes most of MindSpore.
#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace mindspore {

enum TypeId : int {};
class AnfNode;

namespace trans {

using Shape = std::vector<int64_t>;

struct FormatArgs {
  const void* data;
  size_t device_size;
  std::string host_format;
  std::string device_format;
  Shape host_shape;
  Shape device_shape;
  TypeId src_data_type;
};

class DeviceShapeTransfer {
 public:
  Shape GetDeviceShapeByFormat(const Shape& shape, const std::string& format, const TypeId& type, int64_t groups,
                               const Shape& input_hidden_size) const;
};

bool TransFormat(const FormatArgs& args, void* result, const std::shared_ptr<AnfNode>& node, size_t index);
bool TransFormatFromDeviceToHost(const FormatArgs& args, void* result, int64_t groups);

// Returns the rank of `device`.
extern "C" int device_shape(const char* format, TypeId type, const int64_t* host, int rank, int groups, int input_size,
                            int hidden_size, int64_t* device) {
  const Shape shape = DeviceShapeTransfer().GetDeviceShapeByFormat({host, host + rank}, format, type, groups,
                                                                   {input_size, hidden_size});
  std::copy(shape.begin(), shape.end(), device);
  return static_cast<int>(shape.size());
}

// Packing reads the groups from a node, so only unpacking can be given them.
extern "C" int convert(const char* format, TypeId type, const int64_t* host, int host_rank, const int64_t* device,
                       int device_rank, int device_bytes, int packs, int groups, const void* from, void* to) {
  const FormatArgs args{from,   static_cast<size_t>(device_bytes), "NCHW",
                        format, {host, host + host_rank},          {device, device + device_rank},
                        type};
  return packs != 0 ? TransFormat(args, to, nullptr, 0) : TransFormatFromDeviceToHost(args, to, groups);
}

}  // namespace trans
}  // namespace mindspore
