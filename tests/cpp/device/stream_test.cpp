#include "device/stream.hpp"
#include "device/stream_delays.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cfloat>
#include <thread>

#include "base/expect_error.hpp"

namespace fractile {
namespace {

template <class Function>
void call_on(Stream& stream, Function& function) {
  stream.enqueue([](void* erased) { (*static_cast<Function*>(erased))(); }, &function);
}

// Holds a stream up until it is opened.
struct Gate {
  std::atomic<bool> is_open = false;
  void operator()() const {
    while (!is_open) std::this_thread::yield();
  }
};

class Streams : public testing::Test {
 protected:
  std::unique_ptr<Stream> a = host_device()->create_stream();
  std::unique_ptr<Stream> b = host_device()->create_stream();
  std::unique_ptr<Event> event = host_device()->create_event();
  Gate gate;
  int count = 0;
  std::function<void()> increment = [this] { ++count; };
};

TEST_F(Streams, RunMoreTasksThanTheQueueHoldsInOrder) {
  std::vector<std::function<void()>> tasks;
  std::vector<int> slots(5000);
  for (int& slot : slots) tasks.emplace_back([&] { slot = count++; });
  for (auto& task : tasks) call_on(*a, task);
  a->synchronize();
  for (int i = 0; i < std::ssize(slots); ++i) ASSERT_EQ(slots[i], i);
}

TEST_F(Streams, WaitForTheLatestRecordBeforeTheCall) {
  b->wait(*event);
  EXPECT_TRUE(event->is_reached());
  call_on(*a, gate);
  a->record(*event);
  EXPECT_FALSE(event->is_reached());
  b->wait(*event);
  call_on(*b, increment);

  const auto idle = host_device()->create_stream();
  idle->record(*event);
  EXPECT_TRUE(event->is_reached());
  b->record(*event);
  std::this_thread::sleep_for(std::chrono::milliseconds(5));  // Gives a faulty stream the chance to run ahead.
  EXPECT_FALSE(event->is_reached());
  gate.is_open = true;
  event->synchronize();
  EXPECT_EQ(count, 1);
}

TEST_F(Streams, TakeTurnsThroughOneEventUnderRandomDelays) {
  const RandomStreamDelays delays(7, 30);
  auto triple = [&] { count = count * 3 % 1009; };
  int expected = 0;
  for (int round = 0; round < 300; ++round) {
    call_on(*a, increment);
    a->record(*event);
    b->wait(*event);
    call_on(*b, triple);
    b->record(*event);
    a->wait(*event);
    expected = (expected + 1) * 3 % 1009;
  }
  a->synchronize();
  EXPECT_EQ(count, expected);
}

TEST_F(Streams, KeepTheFirstFailureSkipTheRestAndRecover) {
  auto first = [] { throw Error(ErrorKind::kRuntime, "first"); };
  auto second = [] { throw Error(ErrorKind::kRuntime, "second"); };
  call_on(*a, first);
  call_on(*a, increment);
  call_on(*a, second);
  a->record(*event);
  b->wait(*event);
  b->synchronize();
  expect_error([&] { a->synchronize(); }, "first", ErrorKind::kRuntime);
  EXPECT_EQ(count, 0);
  call_on(*a, increment);
  a->synchronize();
  EXPECT_EQ(count, 1);
}

TEST_F(Streams, RefuseToWaitForThemselves) {
  auto synchronize = [&] { a->synchronize(); };
  call_on(*a, synchronize);
  a->record(*event);
  event->synchronize();
  expect_error(synchronize, "cannot wait for that stream");
}

TEST_F(Streams, FinishTheirWorkWhenDestroyed) {
  call_on(*a, gate);
  a->record(*event);
  b->wait(*event);
  call_on(*b, increment);
  event.reset();
  gate.is_open = true;
  a.reset();
  b.reset();
  EXPECT_EQ(count, 1);
}

TEST_F(Streams, HonourDenormals) {
  volatile float value = FLT_MIN;
  auto halve = [&] { value = value / 2; };
  call_on(*a, halve);
  a->synchronize();
  EXPECT_EQ(value, FLT_MIN / 2);
}

TEST_F(Streams, WorkInTheChildOfAFork) {
  call_on(*a, increment);
  a->synchronize();
  call_on(*b, gate);
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    call_on(*a, increment);
    a->synchronize();
    expect_error([&] { b->synchronize(); }, "forked", ErrorKind::kRuntime);
    b = host_device()->create_stream();
    call_on(*b, increment);
    b->synchronize();
    _exit(HasFailure() ? 0 : count);
  }
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_TRUE(WIFEXITED(status) && WEXITSTATUS(status) == 3) << status;
  gate.is_open = true;
  b->synchronize();
}

}  // namespace
}  // namespace fractile
