"""The two engines that run a generated module: the interpreter and the native compiler."""
