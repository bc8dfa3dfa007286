"""What events mean: where a run stands, and what the model sees. Everything here is a pure function of them."""
