#include "base/platform/file.hpp"

#include "base/expect_error.hpp"
#include "base/platform/file_writer.hpp"
#include "base/temporary_directory.hpp"

namespace fractile {
namespace {

TEST(File, AppearsWholeOrNotAtAll) {
  const TemporaryDirectory directory;
  FileWriter(directory / "a").write("abandoned");
  EXPECT_TRUE(directory.is_empty());

  write_file(directory / "a", "old");
  const MappedFile old(directory / "a");
  FileWriter writer(directory / "a");
  writer.write("newer");
  EXPECT_EQ(MappedFile(directory / "a").bytes(), "old");
  writer.commit();
  EXPECT_EQ(MappedFile(directory / "a").bytes(), "newer");
  EXPECT_NE(MappedFile(directory / "a").stamp(), old.stamp());
  EXPECT_EQ(old.bytes(), "old");
}

TEST(File, ASetThatFailsAtItsLastChangeTakesBackTheOthers) {
  const TemporaryDirectory directory;
  for (const char* name : {"replaced", "removed", "patched"}) write_file(directory / name, "old");
  FileSet files;
  files.add(directory / "replaced").write("new");
  files.add(directory / "added").write("new");
  files.remove(directory / "removed");
  files.patch(directory / "patched", 2, "longer", {});
  files.patch(directory / "gone", 0, "new", {});
  expect_error([&] { files.commit(); }, "gone: cannot write", ErrorKind::kIo);
  for (const char* name : {"replaced", "removed", "patched"}) EXPECT_EQ(MappedFile(directory / name).bytes(), "old");
  EXPECT_EQ(file_stamp(directory / "added"), "");
}

TEST(File, ReleasingPagesLosesNothing) {
  const TemporaryDirectory directory;
  const std::string heap(1 << 16, 'x');
  write_file(directory / "a", heap);
  const MappedFile file(directory / "a");
  release_file_pages(file.bytes().data() + 5, heap.size() - 5);
  release_file_pages(heap.data(), heap.size());
  EXPECT_EQ(file.bytes().find_first_not_of('x'), std::string::npos);
  EXPECT_EQ(heap.find_first_not_of('x'), std::string::npos);
}

TEST(File, ErrorsNameThePath) {
  const TemporaryDirectory directory;
  expect_error([&] { const MappedFile file(directory / "gone"); }, "gone: cannot open", ErrorKind::kIo);
  expect_error([&] { const MappedFile file(directory / "."); }, "not a regular file", ErrorKind::kIo);
  expect_error([&] { write_file(directory / "gone/a", ""); }, "gone/a: cannot", ErrorKind::kIo);
}

}  // namespace
}  // namespace fractile
