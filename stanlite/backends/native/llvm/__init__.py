"""Code generation: vectorises the IR and emits object code through LLVM."""
