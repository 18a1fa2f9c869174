"""Vector code: values that emit LLVM instructions when a kernel computes with them, and the compiler round them."""
