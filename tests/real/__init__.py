"""The same conversations with real models: a small one on llama.cpp, and with `make test-live` the providers' own."""
