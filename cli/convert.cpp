#include "commands.hpp"

namespace fractile::cli {

Report convert_command(const Arguments& arguments) {
  const ConvertArguments& given = arguments.convert;
  FileConversion conversion = given.conversion;
  conversion.shape = parse_shape(given.shape);
  if (!given.from_dtype.empty()) conversion.from_dtype = parse_dtype(given.from_dtype);
  if (!given.dtype.empty()) conversion.dtype = parse_dtype(given.dtype);
  const Tensor written = convert_file(given.input, arguments.output, conversion);

  const std::string dtype = to_string(written.dtype());
  std::string extents;
  for (const std::int64_t extent : written.shape())
    extents.append(extents.empty() ? "" : ",") += std::to_string(extent);
  return {"wrote " + arguments.output + ": " + dtype + " [" + extents + "] in " + conversion.to + "\n",
          R"({"dtype": ")" + dtype + R"(", "shape": [)" + extents + "]}\n"};
}

}  // namespace fractile::cli
