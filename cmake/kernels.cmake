target_compile_options(fractile_kernels PRIVATE -O2)
