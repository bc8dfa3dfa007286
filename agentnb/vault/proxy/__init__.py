"""The proxy process, which alone holds secrets. The kernel imports none of this."""
