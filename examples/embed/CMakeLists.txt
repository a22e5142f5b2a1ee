# A project of its own, for an installed Fractile: cmake -B build -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.22)
project(embed LANGUAGES C CXX)

find_package(fractile REQUIRED)

add_executable(embed_cpp embed.cpp)
target_link_libraries(embed_cpp PRIVATE fractile::fractile)

add_executable(embed_c embed.c)
target_link_libraries(embed_c PRIVATE fractile::fractile)
