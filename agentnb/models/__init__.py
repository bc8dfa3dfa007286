"""Models, each behind `protocol.Model`. An SDK is imported only when its first request is near."""
