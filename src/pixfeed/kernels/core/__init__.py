"""What kernels are written with: the compiler, vectors, memory, draws and the op protocol."""
