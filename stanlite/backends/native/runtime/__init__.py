"""What running compiled code requires. It imports none of the compiler, so a cache hit loads only this."""
