set(sources
    device.cpp
    device_tensor.cpp
    kernel.cpp
    memory_pool.cpp
    provider.cpp
    stream.cpp
)
