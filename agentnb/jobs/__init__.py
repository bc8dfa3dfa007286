"""Many runs at once: `log.map` and `log.submit`, in threads or on an executor."""
