"""Every other provider, through Pydantic AI's direct requests. That library is imported on first use."""
